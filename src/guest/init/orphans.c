#include "orphans.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "channel.h"

static pid_t parent_of(pid_t pid) {
  char text[256];
  snprintf(text, sizeof text, "/proc/%d/stat", pid);
  int fd = open(text, O_RDONLY | O_CLOEXEC);
  ssize_t size = read(fd, text, sizeof text - 1);
  close_fd(&fd);
  text[size > 0 ? size : 0] = 0;
  // The program's name may hold anything, so fields are counted from its end.
  const char *name_end = strrchr(text, ')');
  pid_t parent;
  return name_end && sscanf(name_end, ") %*c %d", &parent) == 1 ? parent : 0;
}

// A child's pid is not reused before we reap it, so no stranger is hit. One that became another user is left alone.
bool kill_children(void) {
  DIR *all = opendir("/proc");
  if (!all) return false;
  bool killed = false;
  pid_t self = getpid();
  for (struct dirent *entry; (entry = readdir(all));) {
    pid_t pid = atoi(entry->d_name);
    if (pid > 0 && parent_of(pid) == self && kill(pid, SIGKILL) == 0) killed = true;
  }
  closedir(all);
  return killed;
}

static void end_children(void) {
  for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG | __WALL)) >= 0;) {
    if (pid > 0) continue;
    if (!kill_children()) return;
    waitpid(-1, NULL, __WALL);
  }
}

void adopt_orphans(void) {
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || atexit(end_children) != 0) die("adopting orphans");
}
