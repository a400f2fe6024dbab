# packaging/build-rpm defines package_version and stage.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name: cronward
Version: %{package_version}
Release: 1
Summary: Replacement for cron that keeps history and logs
License: MIT
Requires: crontabs, pam
Requires(post): systemd
Recommends: tzdata
Provides: cron-daemon, cron, dailyjobs, cronie = 1.7.2
Obsoletes: cronie < 2, cronie-anacron < 2, cronie-noanacron < 2

%description
cronward runs every existing crontab in place, and records every due time:
that it ran, with its output, or why it did not. New jobs can be TOML files
in /etc/cronward/jobs.d, each with its own user, environment and timeout.

%install
cp -a %{stage}/. %{buildroot}

%pre
if [ "$1" = 1 ]; then
  # Installing is not booting. In an image that is being built, the boot is still to come.
  if [ -d /run/systemd/system ]; then
    : >/run/cronward.reboot
  fi
  if [ -e /usr/sbin/crond ]; then
    mkdir -p /var/lib/cronward && chmod 700 /var/lib/cronward
    : >/var/lib/cronward/takeover
    case $(systemctl is-enabled crond.service 2>/dev/null) in
    disabled | masked) systemctl is-active --quiet crond.service || : >/var/lib/cronward/stay-off ;;
    esac
    systemctl disable --now crond.service >/dev/null 2>&1 || :
  fi
  own=$(grep -Es '^[[:space:]]*[0-9@]' /etc/anacrontab | grep -Ev 'run-parts /etc/cron[.](daily|weekly|monthly)[[:space:]]*$' || :)
  if [ -n "$own" ]; then
    echo "warning: cronward does not read /etc/anacrontab; move these jobs to /etc/cron.d:" >&2
    echo "$own" >&2
  fi
fi

%post
systemd-sysusers cronward.conf || :
if [ "$1" = 1 ]; then
  : >/var/lib/cronward/enable
fi

# Not before this: removing cronie stops and disables crond.service, which by then is cronward.
%posttrans
if [ -e /var/lib/cronward/takeover ]; then
  cronctl check || :
fi
verb=try-restart
if [ -e /var/lib/cronward/stay-off ]; then
  rm -f /var/lib/cronward/stay-off /var/lib/cronward/enable
  echo "warning: crond was disabled or masked here, so cronward is not started and no job runs" >&2
  echo "  to start it: systemctl enable --now cronward" >&2
elif [ -e /var/lib/cronward/enable ]; then
  rm /var/lib/cronward/enable
  systemctl enable cronward.service || :
  verb=restart
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  systemctl "$verb" cronward.service || :
  systemctl try-restart cronward-web.service cronward-fleet.service || :
fi

%preun
if [ "$1" = 0 ]; then
  systemctl disable --now cronward.service cronward-web.service cronward-fleet.service || :
fi

%files
%dir /etc/cronward
%dir /etc/cronward/jobs.d
%config(noreplace) /etc/cronward/cronward.toml
%config(noreplace) /etc/pam.d/cronward
%dir /etc/cron.d
%config(noreplace) /etc/cron.d/*
%config(noreplace) /etc/cron.deny
%dir %attr(700, root, root) /var/spool/cron
%dir %attr(700, root, root) /var/lib/cronward
/usr/bin/*
/usr/sbin/*
/usr/lib/cronward
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/share/cronward
/usr/share/bash-completion/completions/*
/usr/share/zsh/*/*
/usr/share/fish/vendor_completions.d/*
%doc /usr/share/doc/cronward
%doc /usr/share/man/*/*
%license /usr/share/licenses/cronward
