#include <errno.h>
#include <fcntl.h>
#include <linux/mount.h>
#include <linux/openat2.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launch.h"

// By number, because <sys/mount.h> clashes with <linux/mount.h> on some versions of glibc.
static int mount_filesystem(const char *type, const char *target, unsigned long flags, const char *options) {
  return syscall(SYS_mount, type, target, type, flags, options);
}

static void write_map(const char *process, const char *file, unsigned inside, unsigned outside) {
  char path[64], line[32];
  snprintf(path, sizeof path, "/proc/%s/%s", process, file);
  snprintf(line, sizeof line, "%u %u 1", inside, outside);
  write_text(path, line);
}

void enter_namespaces(void) {
  uid_t uid = geteuid();
  gid_t gid = getegid();
  // An OCI runtime makes a cgroup beside the one that it finds itself in. Seeing itself at the top, it has no right to.
  if (unshare(CLONE_NEWNS | CLONE_NEWCGROUP | (uid ? CLONE_NEWUSER : 0)) < 0) fail(EXIT_LAUNCH, "making", "a namespace");
  if (uid) {
    write_text("/proc/self/setgroups", "deny");
    write_map("self", "uid_map", uid, uid);
    write_map("self", "gid_map", gid, gid);
  }
  // As a slave, the namespace sends no mount back, and does not pin one that the host removes.
  if (mount_filesystem(NULL, "/", MS_REC | MS_SLAVE, NULL) < 0) fail(EXIT_LAUNCH, "isolating", "mounts");
}

// An id mapping is given as a user namespace, and that needs a process in it for a moment.
static int open_mapping(const struct stat *owner, struct identity user) {
  pid_t holder = syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0);
  if (holder < 0) fail(EXIT_LAUNCH, "making", "a user namespace");
  if (holder == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    // Bounded, in case the parent died before the line above.
    sleep(60);
    _exit(0);
  }
  char name[16], path[64];
  snprintf(name, sizeof name, "%d", holder);
  write_map(name, "uid_map", owner->st_uid, user.uid);
  write_map(name, "gid_map", owner->st_gid, user.gid);
  snprintf(path, sizeof path, "/proc/%d/ns/user", holder);
  int mapping = open(path, O_RDONLY | O_CLOEXEC);
  if (mapping < 0) fail(EXIT_LAUNCH, "opening", path);
  kill(holder, SIGKILL);
  waitpid(holder, NULL, 0);
  return mapping;
}

static int copy_with(int source, unsigned recursion, struct mount_attr attributes) {
  int tree = syscall(SYS_open_tree, source, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | recursion);
  if (tree < 0) return -1;
  return syscall(SYS_mount_setattr, tree, "", AT_EMPTY_PATH | recursion, &attributes, sizeof attributes) < 0 ? -1 : tree;
}

int copy_tree(const char *path, const char *mode, struct identity user) {
  // The host checked a path without links. A link that is there now was planted since.
  struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
  int source = syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
  struct stat owner;
  if (source < 0 || fstat(source, &owner) < 0) fail(EXIT_MOUNT, "opening", path);
  if (!S_ISDIR(owner.st_mode) && !S_ISREG(owner.st_mode)) {
    errno = ENOTDIR;
    fail(EXIT_MOUNT, "opening", path);
  }

  bool read_only = strchr(mode, 'r');
  struct mount_attr plain = {.attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | (read_only ? MOUNT_ATTR_RDONLY : 0)};
  int tree = -1;
  bool mapped = strchr(mode, 'o') && owner.st_uid != user.uid;
  if (mapped) {
    struct mount_attr as_owner = {plain.attr_set | MOUNT_ATTR_IDMAP, .userns_fd = open_mapping(&owner, user)};
    // Each later try shows less: first without the mounts beneath, then with a stranger's rights.
    tree = copy_with(source, AT_RECURSIVE, as_owner);
    if (tree < 0) tree = copy_with(source, 0, as_owner);
  }
  if (tree < 0 && (!mapped || read_only)) tree = copy_with(source, AT_RECURSIVE, plain);
  if (tree < 0) fail(EXIT_MOUNT, mapped ? "making an id-mapped mount of" : "mounting", path);
  return tree;
}

void forget_mounts(const char *path) {
  enum { DETACH = 2 };
  syscall(SYS_umount2, path, DETACH);
}

void open_stage(void) {
  if (mount_filesystem("tmpfs", STAGE, MS_NOSUID | MS_NODEV, "mode=0777") < 0) fail(EXIT_LAUNCH, "mounting", STAGE);
}

// A target may lie inside a workspace that a command can write, so no step follows a link. What is missing is made
// as the sandbox's user, who is the only one that an id-mapped mount knows.
int open_target(const char *target, bool directory, struct identity user) {
  gid_t gid = setfsgid(user.gid);
  uid_t uid = setfsuid(user.uid);
  int at = open(STAGE, O_PATH | O_CLOEXEC);
  char *rest = strdup(target);
  for (char *name; at >= 0 && (name = strsep(&rest, "/"));) {
    if (!*name) continue;
    bool is_file = !rest && !directory;
    if (is_file) mknodat(at, name, S_IFREG | 0644, 0);
    else mkdirat(at, name, 0755);
    struct open_how how = {.flags = O_PATH | O_CLOEXEC | (is_file ? 0 : O_DIRECTORY), .resolve = RESOLVE_NO_SYMLINKS};
    int parent = at;
    at = syscall(SYS_openat2, parent, name, &how, sizeof how);
    close(parent);
  }
  if (at < 0) fail(EXIT_MOUNT, "making the mount point", target);
  setfsuid(uid);
  setfsgid(gid);
  return at;
}

void stage_tree(int tree, const char *target, struct identity user) {
  struct stat kind;
  if (fstat(tree, &kind) < 0) fail(EXIT_MOUNT, "mounting", target);
  int point = open_target(target, S_ISDIR(kind.st_mode), user);
  if (syscall(SYS_move_mount, tree, "", point, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0) {
    fail(EXIT_MOUNT, "mounting", target);
  }
}

void stage_overlay(const char *options, const char *target, bool plain, struct identity user) {
  char point[32];
  snprintf(point, sizeof point, "/proc/self/fd/%d", open_target(target, true, user));
  if (mount_filesystem("overlay", point, plain ? 0 : MS_NOSUID | MS_NODEV, options) < 0) {
    fail(EXIT_MOUNT, "mounting an overlay at", target);
  }
}
