/* Preloaded to show a process $FAKE_MACHINE/root in place of the host's NVIDIA-related files.
 * It needs no privilege, and keeps the tests away from any real GPU.
 *
 * A device node there is a text file: "MAJOR MINOR OPEN_ERRNO ACCESS_ERRNO".
 */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define STARTS(text, prefix) (!strncmp(text, prefix, strlen(prefix)))

static const char *const replaced[] = {
    "/dev/nvidia", "/dev/kmsg", "/dev/dxg", "/dev/infiniband", "/sys/",
    "/proc/modules", "/proc/devices", "/proc/driver", "/proc/sys/kernel/modules_disabled",
    "/lib/modules", "/etc/systemd", "/usr/lib/systemd", "/etc/modprobe.d", "/lib/modprobe.d",
    "/usr/lib/modprobe.d", "/run/modprobe.d", "/etc/nv_tegra_release",
    "/.dockerenv", "/.singularity.d", "/run/.containerenv", "/run/systemd", "/run/gpudoctor", "/etc/gpudoctor", "/boot/", "/run/current-system",
    "/etc/os-release", "/etc/default/grub", "/etc/pki/akmods", "/usr/src/akmods", "/var/cache/akmods", "/var/lib/dkms",
    "/var/lib/shim-signed", "/var/lib/dpkg/info", "/var/lib/pacman", "/usr/share/licenses", "/run/nvidia",
    "/etc/cdi", "/var/run/cdi", "/etc/docker", "/etc/container", "/usr/share/containers", "/run/docker", "/run/containerd",
    "/var/lib/gpudoctor", "/var/lib/kubelet", "/var/log/pods", "/usr/lib64/libnvidia", "/etc/glvnd", "/usr/share/glvnd", "/etc/vulkan", "/usr/share/vulkan", NULL};
/* Hidden, so that a test of `fix` can only ever find the fakes on its PATH. */
static const char *const tools[] = {"rmmod", "modprobe", "modinfo", "systemctl", "nvidia-smi", "sudo", "rm",
    "mknod", "mkdir", "chown", "dd", "kill", "find", "update-initramfs", "dracut", "mkinitcpio",
    "lsinitramfs", "lsinitrd", "lsinitcpio", "nv-fabricmanager", "nvidia-uninstall", "cp", "nvidia-ctk",
    "dockerd", "containerd", "podman", "nvidia-container-runtime", "nvidia-container-runtime-hook", NULL};

static const char *root(void)
{
    static __thread char path[2048];
    snprintf(path, sizeof path, "%s/root", getenv("FAKE_MACHINE"));
    return path;
}

static const char *redirect(const char *path)
{
    static __thread char moved[4096];
    struct stat ignored;
    if (!path || path[0] != '/') return path;
    snprintf(moved, sizeof moved, "%s%s", root(), path);
    for (const char *const *prefix = replaced; *prefix; prefix++)
        if (STARTS(path, *prefix)) return moved;
    if (STARTS(path, "/usr/") || STARTS(path, "/bin/") || STARTS(path, "/sbin/"))
        for (const char *const *tool = tools; *tool; tool++)
            if (!strcmp(strrchr(path, '/') + 1, *tool)) return moved;
    /* Single files under /proc may be overridden too, such as a process's cgroup. */
    int overridden = STARTS(path, "/proc/") && !syscall(SYS_newfstatat, AT_FDCWD, moved, &ignored, AT_SYMLINK_NOFOLLOW);
    return overridden && !S_ISDIR(ignored.st_mode) ? moved : path;
}

static int read_numbers(const char *path, int numbers[4])
{
    FILE *file = fopen(path, "re");
    int count = file ? fscanf(file, "%d %d %d %d", numbers, numbers + 1, numbers + 2, numbers + 3) : 0;
    if (file) fclose(file);
    return count;
}

static int is_node(const char *path, int numbers[4])
{
    return path && STARTS(path, "/dev/nvidia") && read_numbers(redirect(path), numbers) == 4;
}

static int host_setting(const char *name, int otherwise)
{
    char path[4096];
    int numbers[4];
    snprintf(path, sizeof path, "%s/../settings/%s", root(), name);
    return read_numbers(path, numbers) > 0 ? numbers[0] : otherwise;
}

/* Make fake nodes look real in text from /proc, and real ones look like something else. */
static size_t translate(char *text)
{
    char *found = strstr(text, root());
    if (found) memmove(found, found + strlen(root()), strlen(found + strlen(root())) + 1);
    else if ((found = strstr(text, "/dev/nvidia"))) memcpy(found, "/not/hidden", 11);
    return strlen(text);
}

static int open_translated(const char *path)
{
    char line[8192];
    FILE *source = fopen(path, "re");
    if (!source) return -1;
    int copy = memfd_create("maps", MFD_CLOEXEC);
    while (fgets(line, sizeof line, source) && write(copy, line, translate(line)) > 0) continue;
    fclose(source);
    lseek(copy, 0, SEEK_SET);
    return copy;
}

/* A counter whose device refuses to answer is a link to "EINVAL". Each try is logged. */
static int is_refused(const char *path)
{
    char target[8] = "", log[4096];
    if (syscall(SYS_readlinkat, AT_FDCWD, redirect(path), target, 7) < 0 || strcmp(target, "EINVAL")) return 0;
    snprintf(log, sizeof log, "%s/../calls", root());
    FILE *calls = fopen(log, "ae");
    fprintf(calls, "%d refused 0\n", getpid());
    fclose(calls);
    return 1;
}

int open(const char *path, int flags, ...)
{
    int numbers[4];
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    if (is_node(path, numbers) && numbers[2]) return errno = numbers[2], -1;
    if (STARTS(path, "/sys/") && strstr(path, "counters/") && is_refused(path)) return errno = EINVAL, -1;
    if (STARTS(path, "/proc/") && strstr(path, "/maps")) return open_translated(path);
    return REAL(open)(redirect(path), flags, mode);
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));

int rename(const char *old, const char *new) { char *from = strdupa(redirect(old)); return REAL(rename)(from, redirect(new)); }

int mkdir(const char *path, mode_t mode) { return REAL(mkdir)(redirect(path), mode); }
int chmod(const char *path, mode_t mode) { return REAL(chmod)(redirect(path), mode); }
int unlink(const char *path) { return REAL(unlink)(redirect(path)); }

FILE *fopen64(const char *path, const char *mode) { return REAL(fopen64)(redirect(path), mode); }

static int status_of(const char *path, struct stat *status, int flags)
{
    int numbers[4], failed = syscall(SYS_newfstatat, AT_FDCWD, redirect(path), status, flags);
    /* The fake programs, and the folders above them, are root's whoever runs the tests. */
    const char *machine = getenv("FAKE_MACHINE");
    if (!failed && (STARTS(path, machine) || STARTS(machine, path))) status->st_uid = 0;
    if (!failed && is_node(path, numbers)) {
        status->st_mode = S_IFCHR | 0666;
        status->st_uid = status->st_gid = 0;
        status->st_rdev = makedev(numbers[0], numbers[1]);
    }
    return failed;
}

int stat(const char *path, struct stat *status) { return status_of(path, status, 0); }
int lstat(const char *path, struct stat *status) { return status_of(path, status, AT_SYMLINK_NOFOLLOW); }
int stat64(const char *path, struct stat64 *status) { return status_of(path, (void *)status, 0); }
int lstat64(const char *path, struct stat64 *status) { return status_of(path, (void *)status, AT_SYMLINK_NOFOLLOW); }
/* Interpreters built against glibc before 2.33 call these instead. */
int __xstat64(int version, const char *path, struct stat64 *status) { return stat64(path, status); }
int __lxstat64(int version, const char *path, struct stat64 *status) { return lstat64(path, status); }

int access(const char *path, int mode)
{
    int numbers[4];
    if (is_node(path, numbers) && numbers[3]) return errno = numbers[3], -1;
    return REAL(access)(redirect(path), mode);
}

DIR *opendir(const char *path)
{
    char devices[4096];
    snprintf(devices, sizeof devices, "%s/dev", root());
    return REAL(opendir)(strcmp(path, "/dev") ? redirect(path) : devices);
}

ssize_t readlink(const char *path, char *target, size_t size)
{
    ssize_t length = REAL(readlink)(redirect(path), target, size - 1);
    if (length < 0 || !STARTS(path, "/proc/")) return length;
    target[length] = 0;
    return translate(target);
}

static void log_to_file(const char *format, va_list arguments)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/../syslog", root());
    FILE *log = fopen(path, "ae");
    vfprintf(log, format, arguments);
    fputc('\n', log);
    fclose(log);
}

#define LOG_REST va_list rest; va_start(rest, format); log_to_file(format, rest); va_end(rest)
void syslog(int priority, const char *format, ...) { LOG_REST; }
void __syslog_chk(int priority, int flag, const char *format, ...) { LOG_REST; }

int statvfs64(const char *path, struct statvfs64 *usage)
{
    int failed = REAL(statvfs64)(path, usage);
    if (!strcmp(path, "/dev/shm")) usage->f_frsize = 1 << 20, usage->f_bavail = host_setting("shm_mib", 65536);
    return failed;
}

ssize_t pwrite64(int file, const void *data, size_t size, off64_t offset)
{
    if (host_setting("disk_full", 0)) return errno = ENOSPC, -1;
    return REAL(pwrite64)(file, data, size, offset);
}

uid_t geteuid(void) { return host_setting("uid", 0); }

int clock_gettime(clockid_t clock, struct timespec *time)
{
    if (clock != CLOCK_BOOTTIME) return syscall(SYS_clock_gettime, clock, time);
    int failed = syscall(SYS_clock_gettime, CLOCK_MONOTONIC, time);
    time->tv_sec += host_setting("seconds_asleep", 0);
    return failed;
}
