#compdef cordon
# The program lists what may come next. Where it lists nothing, file names are completed.
_cordon() {
  local -a choices
  compset -P 1 '--*=' && words[CURRENT]=("${IPREFIX%=}" "$PREFIX") && (( CURRENT++ ))
  choices=(${(f)"$(cordon completion --words -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  choices=(${${choices/$'\t'/:}%:})
  if (( $#choices )); then _describe cordon choices; else _files; fi
}
# From fpath this file is the function itself. Sourced, it has to register it.
if [[ $funcstack[1] == _cordon ]]; then _cordon "$@"; else compdef _cordon cordon; fi
