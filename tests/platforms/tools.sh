# Sourced from the project's root. Installs what a script lacks.

# debian PROGRAM PACKAGE...
debian() {
  command -v "$1" >/dev/null && return
  local as_root
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update --quiet
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends "${@:2}"
}

# conda_forge FOLDER PLATFORM PACKAGE...
conda_forge() {
  [ -e "$1/whole" ] && return
  command -v micromamba >/dev/null || { echo "Install micromamba first." >&2; exit 3; }
  rm -rf "$1"
  CONDA_OVERRIDE_GLIBC=2.34 micromamba create --quiet --yes --prefix "$1" --platform "$2" --channel conda-forge "${@:3}"
  touch "$1/whole"
}

# install_bench SITE_PACKAGES PYTHON_VERSION PLATFORM
install_bench() {
  .venv/bin/uv pip install --quiet --target "$1" --python .venv --python-version "$2" --python-platform "$3" \
    --constraint constraints.txt --reinstall-package ortbench . pytest hypothesis
}
