#!/bin/sh
# Print the path of a Python that can build .venv, once a suitable Java is known to be there too.
set -u

java=${JAVA_HOME:+$JAVA_HOME/bin/}java
version=$("$java" -version 2>&1 | sed -n 's/.*version "\([0-9]*\).*/\1/p' | head -n 1)
case $version in
17 | 21) ;;
*)
    echo "Spark needs Java 17 or 21, and \`$java -version\` gives: ${version:-nothing}." >&2
    echo "  Debian, Ubuntu: sudo apt-get install openjdk-17-jre-headless    macOS: brew install openjdk@17" >&2
    echo "  If it is installed already, point JAVA_HOME at it." >&2
    exit 1
    ;;
esac

if [ "$(uname)" = Linux ] && ! PATH=$PATH:/sbin ldconfig -p | grep -q 'libgomp\.so'; then
    echo "LightGBM needs OpenMP. Debian, Ubuntu: sudo apt-get install libgomp1" >&2
    exit 1
fi

wanted=$(cat "$(dirname "$0")/../.python-version")
for python in ${PYTHON:-python$wanted python3 python3.13 python3.12 python3.11}; do
    if "$python" -c 'import ensurepip, sys, venv; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14))' 2>/dev/null; then
        command -v "$python"
        exit 0
    fi
done
echo "This needs Python $wanted with its venv module, and found none. TensorFlow has no build for a later one yet." >&2
echo "  macOS: brew install python@$wanted    elsewhere: pyenv install $wanted" >&2
echo "  If it is installed already: make install PYTHON=/path/to/python$wanted" >&2
exit 1
