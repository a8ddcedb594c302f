/** Goes into a jar of its own, for -libjars and for a job jar's `lib/`. */
public class Library {
  public static String reverseText(String text) {
    return new StringBuilder(text).reverse().toString();
  }
}
