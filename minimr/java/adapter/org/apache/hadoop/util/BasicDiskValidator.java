package org.apache.hadoop.util;

import java.io.File;

/** Shadows Hadoop's validator, which needs winutils on Windows and is not configurable. */
public class BasicDiskValidator implements DiskValidator {
  public static final String NAME = "basic";

  @Override
  public void checkStatus(File directory) throws DiskChecker.DiskErrorException {
    if (!directory.mkdirs() && !directory.isDirectory()) {
      throw new DiskChecker.DiskErrorException("Cannot create the directory " + directory);
    }
  }
}
