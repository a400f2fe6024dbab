# shellcheck shell=bash
# cronctl answers each Tab itself, with the names of the jobs in force. Bash splits words at : and =,
# and crontab jobs have a colon in their names, so the line is split afresh here.
_cronctl() {
  local line=${COMP_LINE:0:COMP_POINT} words value typed
  read -ra words <<<"$line"
  [[ $line == *' ' ]] && words+=('')
  typed=${words[-1]%"${words[-1]##*[:=]}"}
  COMPREPLY=()
  while IFS=$'\t' read -r value _; do
    COMPREPLY+=("$(printf %q "${value#"$typed"}")")
  done < <(CRONCTL_COMPLETE=fish cronctl -- "${words[@]}" 2>/dev/null)
  [[ ${COMPREPLY[0]-} != */ ]] || compopt -o nospace
}
complete -F _cronctl cronctl
