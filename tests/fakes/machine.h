/* What the fake libraries share: a machine described by files under $FAKE_MACHINE.
 *
 * settings/NAME, or settings/UNIT.NAME for one device, holds a value. It is read on every call, so
 * a test can change the machine while gpudoctor runs. A unit is a GPU's index, or for a MIG
 * instance 100 * (slot + 1) + index.
 * contexts/UNIT.PID exists for each CUDA context, and is locked while anyone has inherited it.
 */
#pragma once
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define NODE (-1)
#define MIB (1LL << 20)
#define RESERVED (480 * MIB)
#define GPU_OF(unit) ((unit) % 100)
#define MIG_UNIT(gpu, slot) (100 * ((slot) + 1) + (gpu))
#define MAX_SLOTS 7

static inline const char *machine_path(const char *format, ...)
{
    static __thread char path[4096];
    int length = snprintf(path, sizeof path, "%s/", getenv("FAKE_MACHINE"));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path + length, sizeof path - length, format, arguments);
    va_end(arguments);
    return path;
}

static inline const char *file_text(const char *path)
{
    static __thread char text[4096];
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return NULL;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    text[length > 0 ? length : 0] = 0;
    return text;
}

static inline const char *text_setting(int unit, const char *name)
{
    const char *text = unit == NODE ? NULL : file_text(machine_path("settings/%d.%s", unit, name));
    return text ? text : file_text(machine_path("settings/%s", name));
}

static inline long long setting(int unit, const char *name, long long otherwise)
{
    const char *text = text_setting(unit, name);
    return text ? strtoll(text, NULL, 0) : otherwise;
}

/* Log the call, then delay, hang, crash or fail as the settings say. */
static inline int misbehave(int unit, const char *call)
{
    char name[128];
    int log = open(machine_path("calls"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    dprintf(log, "%d %s %d\n", getpid(), call, unit);
    close(log);
#define ASKED(kind) (snprintf(name, sizeof name, kind ".%s", call), setting(unit, name, 0))
    long long milliseconds = ASKED("delay");
    if (!milliseconds && (milliseconds = ASKED("delay_once")) && unlink(machine_path("settings/%s", name))) milliseconds = 0;
    if (milliseconds) usleep(milliseconds * 1000);
    while (ASKED("hang")) usleep(20000);
    if (ASKED("crash")) raise(SIGSEGV);
    int once = ASKED("fail_once");
    if (once && unlink(machine_path("settings/%s", name)) == 0) return once;
    return ASKED("fail");
}

#define ENTER(unit) do { int code_ = misbehave(unit, __func__); if (code_) return code_; } while (0)

static inline int has_instance(int gpu, int slot)
{
    return setting(gpu, "mig", 0) && setting(gpu, "mig_slots", 0) >> slot & 1;
}

static inline void unit_uuid(int unit, char *text)
{
    sprintf(text, "%s-%08llx-aaaa-bbbb-cccc-%012x", unit < 100 ? "GPU" : "MIG",
            setting(NODE, "serial", 0) + unit, unit);
}

static inline void unit_name(int unit, char *text, size_t size)
{
    const char *name = text_setting(GPU_OF(unit), "name");
    snprintf(text, size, "%s%s", name ? name : "Fake GPU", unit < 100 ? "" : " MIG 1g.10gb");
}

static inline int unit_bus(int unit) { return 0x10 + GPU_OF(unit); }

static inline long long unit_total(int unit)
{
    return setting(unit, "total", (unit < 100 ? 16384 : 10240) * MIB);
}

struct context { int pid; long long bytes; };

static inline int live_contexts(int unit, struct context *found, int most)
{
    int count = 0, its_unit, pid;
    DIR *folder = opendir(machine_path("contexts"));
    for (struct dirent *entry; (entry = readdir(folder)) && count < most;) {
        if (sscanf(entry->d_name, "%d.%d", &its_unit, &pid) != 2 || its_unit != unit) continue;
        long long bytes = 0;
        int file = open(machine_path("contexts/%s", entry->d_name), O_RDONLY | O_CLOEXEC);
        if (flock(file, LOCK_SH | LOCK_NB) && read(file, &bytes, sizeof bytes) > 0)
            found[count++] = (struct context){pid, bytes};
        close(file);
    }
    closedir(folder);
    return count;
}

/* The setting `used` is memory of processes that are not really running. */
static inline long long unit_used(int unit)
{
    struct context contexts[64];
    long long used = setting(unit, "used", 0);
    for (int n = live_contexts(unit, contexts, 64); n--;) used += contexts[n].bytes;
    return used;
}

static inline long long unit_free(int unit) { return unit_total(unit) - RESERVED - unit_used(unit); }
