# shellcheck shell=sh source=/dev/null
# Neovim edits a file in a terminal, runs a job and a terminal of its own, and quits.
. ./common.sh

shows() { tmux capture-pane -p | grep -q "$1"; }

export SHELL=/bin/sh # the user may have no login shell
echo 'first line' >notes
tmux new-session -d -x 100 -y 24 'nvim --clean notes; echo $? >status'
eventually shows 'first line'
tmux send-keys 'osecond line' Escape
eventually shows 'second line'

tmux send-keys ":call writefile([getpid()], 'pid')" Enter
eventually test -s pid
assert_loaded "/proc/$(cat pid)/maps"

tmux send-keys ":call jobstart('expr 6 \* 7', {'stdout_buffered': 1, 'on_stdout':" \
  "{id, lines, event -> append('\$', 'job said ' . lines[0])}})" Enter
eventually shows 'job said 42'

tmux resize-window -x 90 -y 20
tmux send-keys ':write | terminal stty size' Enter
eventually shows '^[0-9]* 90$'

tmux send-keys ':quitall!' Enter
eventually test -s status
test "$(cat status)" = 0
printf 'first line\nsecond line\njob said 42\n' | cmp - notes
