# Sourced by the project's scripts, with $root set to the checkout.
# `use_environment [EXTRAS]` installs vidpack into a virtual environment and puts that on PATH.
# PYTHON chooses the interpreter, and VIDPACK_VENV the environment's folder.

cuda_extra() {
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) || return 0
    # CUDA 13 needs driver 580, and compiles for no card below compute capability 7.5.
    if [ "${driver%%.*}" -lt 580 ] ||
        nvidia-smi --query-gpu=compute_cap --format=csv,noheader | grep -Eq '^([0-6]\.|7\.[0-4])'
    then echo cuda12; else echo cuda13; fi
}

use_environment() {
    python=${PYTHON:-python3}
    venv=${VIDPACK_VENV:-$root/.venv}
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "vidpack needs Python 3.11 or later: set PYTHON to one" >&2
        exit 1
    fi
    [ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
    extras=$(echo "${1:-}" $(cuda_extra) | xargs | tr ' ' ,)
    echo "installing vidpack${extras:+[$extras]} into $venv" >&2
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        --editable "$root${extras:+[$extras]}"
    # Without this, Python run from the folder above takes a clone named vidpack for the package.
    packages=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    printf '%s\n' "$root" > "$packages/vidpack-clone.pth"
    PATH="$venv/bin:$PATH"
}
