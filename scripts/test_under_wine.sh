#!/usr/bin/env bash
# Tests minimr with the Windows build of Python, on Linux.
# Needs micromamba, uv, and Debian's wine, wine64 and binutils-mingw-w64-x86-64.
# Usage: scripts/test_under_wine.sh DIRECTORY [pytest options]. DIRECTORY is kept for the next run.
set -euo pipefail
windows=$(realpath -m "${1:?Pass a directory for the Windows Python}")
cd "$(dirname "$0")/.."

create_python() { micromamba create -q -y -p "$windows" --platform win-64 -c conda-forge "python=$1"; }
# A failed creation leaves a configuration file, which makes micromamba reject the directory.
[ -f "$windows/python.exe" ] || create_python 3.15 ||
    { rm -f "$windows/.mambarc" && create_python 3.14; }
version=$([ -f "$windows/python315.dll" ] && echo 3.15 || echo 3.14)
echo "Testing with the Windows build of Python $version."

# Where conda-forge has no 3.15 for Windows, a copy of the source is adapted to 3.14.
source_copy=$(mktemp -d)
git ls-files -z | xargs -0 cp --parents -t "$source_copy"
if [ "$version" = 3.14 ]; then
    sed -i '/^requires-python/d' "$source_copy/pyproject.toml"
    uv run scripts/backport_to_3_14.py "$source_copy"
fi
# Newer releases of cryptography do not load under Wine 8.
uv pip install -q --python-platform windows --python-version "$version" --link-mode copy \
    --target "$windows/Lib/site-packages" --reinstall-package minimr --no-compile-bytecode \
    --overrides <(echo 'cryptography<43') "$source_copy"
rm -r "$source_copy"

[ -d "$windows.jdk" ] || micromamba create -q -y -p "$windows.jdk" --platform win-64 -c conda-forge openjdk=17
export MINIMR_WINDOWS_JDK="$windows.jdk/Library/lib/jvm"

# WMI queries crash Wine 8. Without this module, `platform` uses the Win32 API.
rm -f "$windows/DLLs/_wmi.pyd"

# gRPC's TLS takes its random numbers from a library that Wine 8 lacks. This one forwards the call.
printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$windows/random.def"
x86_64-w64-mingw32-ld --shared -e 0 -o "$windows/bcryptprimitives.dll" "$windows/random.def"

# NumPy needs the C runtime that comes with that Python, not Wine's own.
export WINEPREFIX="$windows.prefix" WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml=;ucrtbase=n,b'
export LANG=C.UTF-8
wine winecfg -v win10 </dev/null >/dev/null
wineserver --wait
wineserver --persistent
trap 'wineserver --kill' EXIT
wine wineboot </dev/null >/dev/null
WINEPATH=$(winepath -w "$windows/Library/bin")
export WINEPATH MINIMR_WINDOWS_PYTHON="$windows/python.exe"

uv run --group slow pytest -m slow tests/platforms/test_wine.py "${@:2}"
