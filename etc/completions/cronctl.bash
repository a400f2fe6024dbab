# cronctl answers each Tab itself, with the names of the jobs in force.
# shellcheck disable=SC1090
source <(CRONCTL_COMPLETE=bash cronctl)
