#include "become-user.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "channel.h"

static void write_setting(const char *path, const char *first, const char *rest) {
  int fd = open(path, O_WRONLY | O_CLOEXEC);
  if (fd < 0 || dprintf(fd, "%s%s", first, rest) < 0) die(path);
  close(fd);
}

// A runtime without rights maps one user, and needs that to be root. A namespace within gives it another number, and
// leaves the mounts and the network to an outer one in which nothing inside can ever hold a capability.
void become_user(const char *uid, const char *gid) {
  if (unshare(CLONE_NEWUSER) < 0) die("making a user namespace");
  write_setting("/proc/self/setgroups", "deny", "");
  write_setting("/proc/self/uid_map", uid, " 0 1");
  write_setting("/proc/self/gid_map", gid, " 0 1");
  for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++) {
    if (prctl(PR_CAPBSET_DROP, capability) < 0) die("dropping capabilities");
  }
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
  if (syscall(SYS_capset, &header, none) < 0) die("dropping capabilities");
}
