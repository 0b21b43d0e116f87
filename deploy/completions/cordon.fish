# The program lists what may come next. Where it lists nothing, fish completes file names.
function __cordon_choices
    set -l words (commandline -opc)[2..]
    set -l current (commandline -ct)
    set -l flag (string match -r -- '^--[^=]+=' "$current")
    set -l value (string replace -r -- '^--[^=]+=' '' "$current")
    set -g __cordon_choices "$flag"(cordon completion --words -- $words (string trim -r -c = -- $flag) "$value" 2>/dev/null)
    set -q __cordon_choices[1]
end
complete -c cordon -n __cordon_choices -f -a '$__cordon_choices'
