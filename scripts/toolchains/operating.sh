# What tests/operating needs. conda-forge has neither promtool nor Chromium.

# unpack_debian PACKAGE: unpacks it, and what it needs that the system lacks, into
# .dev/tools/PACKAGE. That takes no root, and leaves the system as it is.
unpack_debian() {
  local prefix=$DEV/tools/$1 archive
  local apt=(
    apt-get -qq -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)"
    -o "Dir::State::Lists=$DEV/apt/lists" -o "Dir::Cache=$DEV/apt"
  )
  have apt-get || fail "$1 is missing. Install it, and run this again."
  say "unpacking the system package $1 into ${prefix#"$ROOT"/}"
  rm -rf "$prefix" "$DEV/apt"
  mkdir -p "$prefix/bin" "$DEV"/apt/{lists,archives}/partial
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends "$@"
  for archive in "$DEV"/apt/archives/*.deb; do dpkg-deb --extract "$archive" "$prefix"; done
  rm -rf "$DEV/apt"
}

unpack_prometheus() {
  unpack_debian prometheus
  ln -s ../usr/bin/{prometheus,promtool} "$DEV/tools/prometheus/bin/"
}

unpack_chromium() {
  local prefix=$DEV/tools/chromium
  unpack_debian chromium fonts-dejavu-core
  cat >"$prefix/fonts.conf" <<<"<fontconfig><dir>/usr/share/fonts</dir>
    <dir>$prefix/usr/share/fonts</dir><cachedir>$prefix/font-cache</cachedir></fontconfig>"
  cat >"$prefix/bin/chromium" <<END
#!/bin/sh
libraries="$prefix/usr/lib/$(uname -m)-linux-gnu"
export LD_LIBRARY_PATH="\$libraries:\$libraries/pulseaudio" FONTCONFIG_FILE="$prefix/fonts.conf"
exec "$prefix/usr/lib/chromium/chromium" "\$@"
END
  chmod +x "$prefix/bin/chromium"
}

need_prometheus() {
  { have prometheus && have promtool; } || once tool-prometheus "$ROOT" unpack_prometheus
}

need_browser() {
  local driver=playwright==1.65.2
  have chromium || once tool-chromium "$ROOT" unpack_chromium
  "$PYTHON" -m pip install --quiet --disable-pip-version-check "$driver"
}
