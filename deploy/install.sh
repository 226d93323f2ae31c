#!/usr/bin/env bash
# Install or upgrade finishd as a systemd service. Running it again keeps the config and the state.
set -euo pipefail
umask 022

usage() {
    cat <<'END'
usage: deploy/install.sh [--python PYTHON] [--wheels DIR] [--reports] [--notify] [--web]
                         [--no-init] [--root DIR]

  --python PYTHON  Python 3.11 or newer, which every user may run. Default: the system's.
  --wheels DIR     Install from the wheels in DIR, without the internet.
  --reports        Also install what `finishd report` needs.
  --notify         Also install Apprise, which sends mail and chat messages.
  --web            Also install what `finishd serve` needs.
  --no-init        Write no config, as on a host for a worker or the restarter.
  --root DIR       Try it out: put everything under DIR, and leave this system alone.
END
}
die() { echo "install.sh: $*" >&2; exit 1; }
misuse() { echo "install.sh: $*" >&2; usage >&2; exit 2; }

source_dir=$(realpath -- "$(dirname -- "$(realpath -- "${BASH_SOURCE[0]}")")/..")
python='' wheels='' extras='' init=yes root=''
while (($#)); do
    case $1 in
        --python | --wheels | --root) [[ ${2:-} ]] || misuse "$1 needs a value" ;;&
        --python) python=$2; shift ;;
        --wheels) wheels=$(realpath -e -- "$2") || die "there is no folder $2"; shift ;;
        --root) root=$(realpath -m -- "$2"); root=${root%/}; shift ;;
        --reports | --notify | --web) extras+=${extras:+,}${1#--} ;;
        --no-init) init='' ;;
        -h | --help) usage; exit ;;
        *) misuse "unknown option $1" ;;
    esac
    shift
done
[[ $root || $EUID == 0 ]] || die "run it as root, or try it out with --root DIR"
command -v systemd-sysusers >/dev/null || die "this host has no systemd; see docs/installing.md"
venv=$root/opt/finishd etc=$root/etc/finishd

suits() { "$1" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }

make_environment() {
    local each
    if [[ $python ]]; then
        suits "$python" || die "$python is not Python 3.11 or newer with the venv module"
    elif "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        return
    else
        # The system's comes first: one in a home folder is closed to the service's account.
        for each in /usr/bin/python3 /usr/bin/python3.{14,13,12,11} python3; do
            if suits "$each"; then python=$each; break; fi
        done
        [[ $python ]] || die "found no Python 3.11 or newer with the venv module;" \
            "install python3-venv (Debian, Ubuntu) or python3.11 (RHEL), or give --python"
    fi
    "$python" -m venv --clear "$venv"
}

install_package() {
    local pip=("$venv/bin/python" -m pip install --quiet --disable-pip-version-check)
    local package=$source_dir
    if [[ $wheels ]]; then
        pip+=(--no-index --find-links "$wheels")
        package=finishd
    fi
    "${pip[@]}" --upgrade "$package${extras:+[$extras]}"
    # pip would keep what is installed if the wheel has the same version.
    [[ -z $wheels ]] || "${pip[@]}" --force-reinstall --no-deps finishd
    rm -rf "$venv/share"/{docs,deploy,systemd}
    install -d "$venv/share" "$root/usr/local/bin"
    cp -R --no-preserve=mode "$source_dir"/{docs,deploy,systemd} "$venv/share/"
    ln -sfn "$venv/bin/finishd" "$root/usr/local/bin/finishd"
}

install_service() {
    install -D -m 644 "$source_dir/systemd/finishd.sysusers" "$root/etc/sysusers.d/finishd.conf"
    install -D -m 644 -t "$root/etc/systemd/system" "$source_dir"/systemd/*.service
    install -d "$etc" "$root/var/lib"
    [[ $EUID == 0 ]] || return 0
    systemd-sysusers ${root:+"--root=$root"} "$root/etc/sysusers.d/finishd.conf"
    [[ -d $root/var/lib/finishd ]] ||
        install -d -m 750 -o "$(id_of passwd)" -g "$(id_of group)" "$root/var/lib/finishd"
}

id_of() { # passwd|group
    if [[ $root ]]; then grep '^finishd:' "$root/etc/$1"; else getent "$1" finishd; fi | cut -d: -f3
}

write_config() {
    if [[ -e $etc/finishd.toml ]]; then
        echo "Keeping $etc/finishd.toml."
    elif "$venv/bin/finishd" init --service --config "$etc/finishd.toml" \
        --state-dir "$root/var/lib/finishd"; then
        chmod 640 "$etc/finishd.toml"
        [[ $EUID != 0 ]] || chgrp "$(id_of group)" "$etc/finishd.toml"
    else
        echo "No config was written. Copy one from $venv/share/deploy/examples to $etc/finishd.toml."
    fi
}

make_environment
install_package
install_service
[[ -z $init ]] || write_config
echo "Installed $("$venv/bin/finishd" --version) in $venv."
[[ -z $root ]] || exit 0

(cd / && runuser -u finishd -- "$venv/bin/finishd" --version >/dev/null) ||
    die "the account finishd cannot run $(realpath "$venv/bin/python"); give another --python"
if [[ -d /run/systemd/system ]]; then
    systemctl daemon-reload
    systemctl try-restart finishd finishd-restarter finishd-worker finishd-web
fi
cat <<'END'
Any finishd service that was running has been restarted. To start one for the first time:
  sudo -u finishd finishd doctor
  sudo systemctl enable --now finishd
END
