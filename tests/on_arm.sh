#!/bin/sh
# Runs pytest on an emulated 64-bit ARM machine. It needs Debian or a derivative, but not root:
# qemu, an ARM build of Python and the wheels are unpacked into .arm (or $SYMTENSOR_ARM).
set -eu

home=$(realpath -m "${SYMTENSOR_ARM:-.arm}")

# Unpacks packages of one architecture, with all that they depend on, into $home/ARCHITECTURE.
unpack() {
    architecture=$1
    shift
    state=$home/apt-$architecture
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    : >"$state/status"
    apt() {
        apt-get -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture" \
            -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state" \
            -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)" "$@"
    }
    apt update
    apt install --download-only --no-install-recommends "$@"
    for package in "$state"/archives/*.deb; do
        dpkg-deb --extract "$package" "$home/$architecture"
    done
    rm -r "$state"
}

if ! command -v apt-get >/dev/null; then
    echo "The ARM tests take qemu and Python from Debian's packages, and need apt-get." >&2
    exit 1
fi

host=$(dpkg --print-architecture)
stamp=$(cat "$0" pyproject.toml | cksum)
if [ "$(cat "$home/installed" 2>/dev/null)" != "$stamp" ]; then
    echo "Installing qemu and an ARM build of Python in $home" >&2
    unpack "$host" qemu-user-static
    unpack arm64 python3 libstdc++6
    # Newer releases keep libraries under /usr alone, and leave this link to the installer.
    [ -e "$home/arm64/lib" ] || ln -s usr/lib "$home/arm64/lib"

    version=$(readlink "$home/arm64/usr/bin/python3")
    python3 -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
        >"$home/requirements.txt"
    python3 -m pip install --quiet --disable-pip-version-check --no-compile --upgrade \
        --target "$home/arm64/usr/lib/python3/dist-packages" --only-binary :all: \
        --python-version "${version#python}" --platform manylinux_2_28_aarch64 \
        --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
        -r "$home/requirements.txt" pytest hypothesis mpmath

    # Python takes this script for its executable, so the tests' subprocesses are emulated too.
    # The default processor has pointer authentication, which is very slow to emulate.
    qemu=$(find "$home/$host/usr/bin" -type f -name 'qemu-aarch64' -o -type f -name 'qemu-aarch64-static')
    cat >"$home/arm64/usr/bin/emulated-python" <<END
#!/bin/sh
exec "$qemu" -cpu neoverse-n1 -L "$home/arm64" -0 "\$0" "$home/arm64/usr/bin/python3" "\$@"
END
    chmod +x "$home/arm64/usr/bin/emulated-python"
    echo "$stamp" >"$home/installed"
fi

[ $# -gt 0 ] || set -- tests/codegen/cpu/support/tiles/test_maths.py tests/codegen/cpu/support/tiles/test_tiles.py tests/loop/test_scan.py
# LLVM would read the host's processor from /proc/cpuinfo.
export NUMBA_CPU_NAME=neoverse-n1 NUMBA_CPU_FEATURES=+neon
export SYMTENSOR_TEST_CACHE="$home/kernels" PYTHONPATH="$PWD"
exec "$home/arm64/usr/bin/emulated-python" -m pytest "$@"
