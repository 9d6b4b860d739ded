/* A fake libcuda.so.1. It runs no PTX: each kernel is written again here, in C.
 * Memory kernels touch only the two ends of their range, and the cell that the setting
 * `corrupt_offset` names, so that a GPU of any size costs nothing.
 */
#include "machine.h"
#include <cuda.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#undef cuEventElapsedTime
#define CONTEXT_SIZE (512 * MIB)
#define MULTIPROCESSORS 8
#define KILOHERTZ 1000000
#define SCRAMBLE 0x9E3779B97F4A7C15ULL

struct CUctx_st { int unit, lock; long long bytes; double clock; uint64_t block; };
struct CUevent_st { double clock; };
struct CUfunc_st { const char *name, *ptx; };
static struct CUctx_st devices[64];
static int device_count;
static __thread CUcontext current;
void (*fake_on_context)(void);

static int find_unit(const char *entry, int gpus)
{
    char uuid[64], *end;
    long index = strtol(entry, &end, 10);
    /* `fastest_last` makes CUDA's order differ from NVML's. */
    if (end != entry && index >= 0 && index < gpus)
        return setting(NODE, "fastest_last", 0) ? gpus - 1 - index : index;
    for (int gpu = 0; gpu < gpus && strlen(entry) > 4; gpu++)
        for (int slot = -1; slot < MAX_SLOTS; slot++) {
            unit_uuid(MIG_UNIT(gpu, slot), uuid);
            if (!strncmp(uuid, entry, strlen(entry))) return MIG_UNIT(gpu, slot);
        }
    return NODE;
}

static CUresult list_devices(void)
{
    int gpus = setting(NODE, "gpus", 1);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    char *rest = strdupa(visible ? visible : "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15");
    for (char *entry; (entry = strsep(&rest, ","));) {
        int unit = find_unit(entry, gpus), slot = 0;
        if (unit == NODE) break;
        if (unit < 100 && setting(unit, "mig", 0) > 0) {
            while (slot < MAX_SLOTS && !has_instance(unit, slot)) slot++;
            if (slot == MAX_SLOTS) continue;
            unit = MIG_UNIT(unit, slot);
        }
        for (int n = 0; n < device_count; n++)
            if (devices[n].unit == unit) return CUDA_ERROR_INVALID_DEVICE;
        int code = setting(unit, "lost", 0) ? CUDA_ERROR_UNKNOWN : setting(unit, "breaks_init", 0);
        if (code) return code;
        devices[device_count++].unit = unit;
    }
    return device_count ? 0 : CUDA_ERROR_NO_DEVICE;
}

static int uvm_works(void)
{
    struct stat node;
    char line[64];
    const char *majors = file_text("/proc/devices");
    if (setting(NODE, "wsl", 0)) return 1;
    if (!majors || stat("/dev/nvidia-uvm", &node)) return 0;
    sprintf(line, "%d nvidia-uvm\n", major(node.st_rdev));
    return strstr(majors, line) && open("/dev/nvidia-uvm", O_RDWR | O_CLOEXEC) >= 0;
}

static void *map_node(const char *path)
{
    return mmap(NULL, 4096, PROT_READ, MAP_SHARED, open(path, O_RDWR | O_CLOEXEC), 0);
}

static CUresult initialise(void)
{
    if (device_count) return 0;
    map_node("/dev/nvidiactl");
    CUresult code = uvm_works() ? list_devices() : CUDA_ERROR_UNKNOWN;
    /* As with the real driver, this alone maps each GPU. */
    for (int n = 0; n < device_count && !code; n++) {
        char node[32];
        sprintf(node, "/dev/nvidia%lld", setting(devices[n].unit, "minor", GPU_OF(devices[n].unit)));
        map_node(node);
    }
    return code;
}

CUresult cuInit(unsigned flags)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    ENTER(NODE);
    pthread_mutex_lock(&lock);
    CUresult code = initialise();
    pthread_mutex_unlock(&lock);
    return code;
}

CUresult cuGetErrorName(CUresult code, const char **name)
{
    *name = code == CUDA_ERROR_UNKNOWN ? "CUDA_ERROR_UNKNOWN"
          : code == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_FAKE";
    return 0;
}

CUresult cuDriverGetVersion(int *version) { *version = setting(NODE, "cuda", 13000); return setting(NODE, "stub", 0); }
CUresult cuDeviceGetCount(int *count) { *count = device_count; return 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { *device = ordinal; return ordinal < device_count ? 0 : CUDA_ERROR_INVALID_DEVICE; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { unit_name(devices[device].unit, name, size); return 0; }
CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device) { snprintf(id, size, "0000:%02X:00.0", unit_bus(devices[device].unit)); return 0; }

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    char text[64], *digit = text + 4;
    unit_uuid(devices[device].unit, text);
    for (int n = 0; n < 16; n++, digit += 2) {
        digit += *digit == '-';
        sscanf(digit, "%2hhx", (unsigned char *)&uuid->bytes[n]);
    }
    return 0;
}

/* tests/support/mps_control.py has this file for as long as its daemon runs. */
static int under_mps(void)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/running", getenv("CUDA_MPS_PIPE_DIRECTORY") ?: "/nowhere");
    return !access(path, F_OK);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    int unit = devices[device].unit;
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = MULTIPROCESSORS; break;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: *value = setting(unit, "integrated", 0); break;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: *value = KILOHERTZ; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = setting(GPU_OF(unit), "capability", 90) / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = setting(GPU_OF(unit), "capability", 90) % 10; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: *value = 96 << 10; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = 95 << 10; break;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = setting(GPU_OF(unit), "l2_size", 1 << 20); break;
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED: *value = under_mps(); break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return 0;
}

static CUresult charge(CUcontext context, long long bytes)
{
    int sized = setting(context->unit, "total", 0) >= 0;
    if (bytes > 0 && sized && bytes > unit_free(context->unit)) return CUDA_ERROR_OUT_OF_MEMORY;
    context->bytes += bytes;
    return pwrite(context->lock, &context->bytes, sizeof context->bytes, 0) < 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *found, CUdevice device)
{
    if (under_mps() && setting(NODE, "broken_mps", 0)) return CUDA_ERROR_MPS_CONNECTION_FAILED;
    CUcontext context = *found = &devices[device];
    struct context other;
    char node[32];
    ENTER(context->unit);
    int mode = setting(context->unit, "compute_mode", 0);
    if (mode == 2 || (mode == 3 && live_contexts(context->unit, &other, 1))) return CUDA_ERROR_DEVICE_UNAVAILABLE;
    context->lock = open(machine_path("contexts/%d.%d", context->unit, getpid()), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    flock(context->lock, LOCK_EX);
    /* As with the real driver, a fork inherits the GPU's mappings but not the UVM one. */
    sprintf(node, "/dev/nvidia%lld", setting(context->unit, "minor", GPU_OF(context->unit)));
    map_node(node);
    for (int n = 0; n < 10; n++) map_node("/dev/nvidiactl");
    madvise(map_node("/dev/nvidia-uvm"), 4096, MADV_DONTFORK);
    if (fake_on_context) fake_on_context();
    /* A real context takes 16 MiB at once, and the rest about 200 ms later. That is only worth the
     * tests' time on a card that is all but full. */
    if (charge(context, 16 * MIB)) return CUDA_ERROR_OUT_OF_MEMORY;
    if (unit_used(context->unit) > CONTEXT_SIZE && unit_free(context->unit) < 1024 * MIB)
        usleep(1000 * setting(context->unit, "context_ms", 200));
    return charge(context, CONTEXT_SIZE - 16 * MIB);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    *active = devices[device].bytes > 0;
    return 0;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    ENTER(devices[device].unit);
    devices[device].bytes = 0;
    return close(devices[device].lock);
}

CUresult cuCtxSetCurrent(CUcontext context) { current = context; return 0; }

#define IN_CONTEXT do { if (!current) return CUDA_ERROR_INVALID_CONTEXT; ENTER(current->unit); } while (0)

CUresult cuCtxSynchronize(void) { IN_CONTEXT; return 0; }

CUresult cuMemGetInfo_v2(size_t *free, size_t *total)
{
    IN_CONTEXT;
    int sized = setting(current->unit, "total", 0) >= 0;
    *total = sized ? unit_total(current->unit) : 4096 * MIB;
    *free = sized ? unit_free(current->unit) : *total;
    return 0;
}

/* Each block keeps its size in the page before it. */
CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    IN_CONTEXT;
    long long largest = setting(current->unit, "largest_block", size);
    long long quota = setting(current->unit, "quota", INT64_MAX);
    if (size > largest || current->bytes + size > quota || charge(current, size)) return CUDA_ERROR_OUT_OF_MEMORY;
    size_t *block = mmap(NULL, size + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (block == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    *block = size;
    *address = current->block = (CUdeviceptr)block + 4096;
    return 0;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    IN_CONTEXT;
    size_t *block = (size_t *)(address - 4096), size = *block;
    munmap(block, size + 4096);
    return charge(current, -size);
}

/* These two are for the fake NCCL as well. */
int fake_unit(void) { return current->unit; }

void fake_take_time(double bytes, const char *name, long long gigabytes_per_second)
{
    current->clock += bytes / 1e6 / setting(current->unit, name, gigabytes_per_second);
}

CUresult cuMemsetD8_v2(CUdeviceptr address, unsigned char value, size_t size) { IN_CONTEXT; memset((void *)address, value, size); return 0; }

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size)
{
    IN_CONTEXT;
    memcpy((void *)to, from, size);
    size_t wrong = setting(current->unit, "corrupt_copy", -1);
    if (wrong < size) ((char *)to)[wrong] ^= 1;
    fake_take_time(size, "host_rate", 50);
    return 0;
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size)
{
    IN_CONTEXT;
    memcpy(to, (void *)from, size);
    fake_take_time(size, "host_rate", 50);
    return 0;
}

/* The same bytes go to and fro, so one that is already there is not copied again. */
static void copy_anew(void *to, const void *from, size_t size)
{
    if (memcmp(to, from, 64)) memcpy(to, from, size);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
    IN_CONTEXT;
    copy_anew((void *)to, from, size);
    return 0;
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
    IN_CONTEXT;
    copy_anew(to, (void *)from, size);
    size_t wrong = setting(current->unit, "corrupt_async_copy", -1);
    if (wrong < size) ((char *)to)[wrong] = ~((char *)from)[wrong];
    return 0;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) { *stream = malloc(1); return 0; }
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) { return 0; }
CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) { IN_CONTEXT; *address = calloc(1, size); return 0; }
CUresult cuMemFreeHost(void *address) { free(address); return 0; }
CUresult cuStreamQuery(CUstream stream) { return 0; }
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) { return 0; }
CUresult cuCtxDisablePeerAccess(CUcontext peer) { return 0; }
CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) { *can = setting(NODE, "peer_access", 1); return 0; }

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext receiver, CUdeviceptr from, CUcontext sender, size_t size)
{
    ENTER(sender->unit);
    /* As behind an IOMMU, the copy reports success and the data goes nowhere. */
    if (setting(sender->unit, "loses_copies_to", -1) != receiver->unit) memcpy((void *)to, (void *)from, size);
    return 0;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) { *event = calloc(1, sizeof **event); return 0; }
CUresult cuEventRecord(CUevent event, CUstream stream) { event->clock = current->clock; return 0; }
CUresult cuEventSynchronize(CUevent event) { IN_CONTEXT; return 0; }
CUresult cuEventElapsedTime(float *milliseconds, CUevent begin, CUevent end) { *milliseconds = end->clock - begin->clock; return 0; }

static CUresult compile(int unit, char **code, const char *ptx)
{
    const char *refused = text_setting(unit, "refuses_ptx");
    *code = strdup(ptx);
    return refused && strstr(ptx, refused) ? CUDA_ERROR_INVALID_PTX : 0;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) { IN_CONTEXT; return compile(current->unit, (char **)module, image); }
CUresult cuLibraryGetModule(CUmodule *module, CUlibrary library) { IN_CONTEXT; *module = (CUmodule)library; return 0; }

CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *jit_options, void **jit_values, unsigned jit_count,
                           CUlibraryOption *options, void **values, unsigned count)
{
    ENTER(devices[0].unit);
    /* One compiler serves both calls. */
    return setting(devices[0].unit, "fail.cuModuleLoadData", 0) ?: compile(devices[0].unit, (char **)library, code);
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    if (attribute == CU_FUNC_ATTRIBUTE_NUM_REGS) *value = setting(current->unit, "registers", 255);
    else if (attribute == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES) *value = setting(current->unit, "spilled", 0);
    else return CUDA_ERROR_INVALID_VALUE;
    return 0;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    char entry[64];
    sprintf(entry, ".entry %s(", name);
    *function = malloc(sizeof **function);
    **function = (struct CUfunc_st){strdup(name), (char *)module};
    return strstr((char *)module, entry) ? 0 : CUDA_ERROR_NOT_FOUND;
}

static void visit(uint64_t cell, uint64_t seed, uint64_t *faults, int writes)
{
    for (uint64_t *word = (uint64_t *)cell; word < (uint64_t *)cell + 2; word++) {
        uint64_t expected = (uint64_t)word * SCRAMBLE ^ seed;
        if (faults && *word != expected && faults[0]++ == 0)
            faults[1] = (uint64_t)word, faults[2] = expected, faults[3] = *word;
        if (writes) *word = faults ? ~expected : expected;
    }
}

static void memory_kernel(const char *name, uint64_t base, uint64_t cells, uint64_t seed, uint64_t *faults)
{
    int writes = strcmp(name, "verify") != 0, flips = !strcmp(name, "flip");
    uint64_t wrong = setting(current->unit, flips ? "corrupt_flip_offset" : "corrupt_offset", -1);
    uint64_t watched = setting(current->unit, "corrupt_offset", setting(current->unit, "corrupt_flip_offset", -1));
    /* Those offsets count from the latest allocation, of which this launch may have only a slice. */
    if (base > current->block) wrong -= base - current->block, watched -= base - current->block;
    for (uint64_t cell = 0; cell < cells; cell = cell == 255 && cells > 512 ? cells - 256 : cell + 1)
        visit(base + 16 * cell, seed, faults, writes);
    if (watched / 16 >= 256 && watched / 16 + 256 < cells) visit(base + watched / 16 * 16, seed, faults, writes);
    if (writes && wrong / 16 < cells) ((char *)base)[wrong] ^= 0x10;
    fake_take_time(16.0 * cells * (1 + flips), "memory_rate", 3200);
}

static void known_answer(unsigned blocks, unsigned width, char *answers, uint32_t *places, uint64_t rounds)
{
    long long broken = setting(current->unit, "broken_multiprocessor", -1);
    long long scheduled = setting(current->unit, "scheduled_multiprocessors", MULTIPROCESSORS);
    for (unsigned thread = 0; thread < blocks * width; thread++) {
        struct { uint32_t whole; float single; double twice; } answer = {thread % 32, 1, 1};
        for (uint64_t round = 0; round < rounds; round++) {
            answer.whole = answer.whole * 1664525 + 1013904223;
            answer.whole ^= answer.whole >> 15;
            answer.single = answer.single * (-255.0f / 256) + (float)(int32_t)answer.whole;
            answer.twice = answer.twice * (-255.0 / 256) + (int32_t)answer.whole;
        }
        places[thread / width] = thread / width % scheduled;
        if (places[thread / width] == broken) answer.single *= 2;
        memcpy(answers + sizeof answer * thread, &answer, sizeof answer);
    }
}

/* Whether that setting names the unit with this number in the kernel's list of branches. */
static int names_unit(const char *name, const char *ptx, uint64_t number)
{
    const char *text = text_setting(current->unit, name), *label = strstr(ptx, ".branchtargets");
    for (number++; number--;) label = strchr(label, ' ') + 1;
    return text && !strncmp(label, text, strlen(text));
}

/* It does none of the work. Multiprocessor 5 has whatever fault the settings give a unit. */
static void units(const char *ptx, unsigned blocks, uint64_t number, uint32_t (*records)[4], uint64_t seed, uint64_t rounds, int load)
{
    int scheduled = setting(current->unit, "scheduled_multiprocessors", MULTIPROCESSORS);
    int wrong = names_unit(load ? "wrong_load" : "wrong_unit", ptx, number);
    int slow = names_unit("slow_unit", ptx, number), all_wrong = names_unit("wrong_everywhere", ptx, number);
    wrong |= names_unit("wrong_once", ptx, number) && !unlink(machine_path("settings/wrong_once"));
    slow |= names_unit("slow_once", ptx, number) && !unlink(machine_path("settings/slow_once"));
    for (unsigned block = 0; block < blocks; block++) {
        uint32_t place = block % scheduled, cycles = rounds * 20000 * (slow && place == 5 ? 2 : 1);
        uint32_t record[] = {seed + (wrong && place == 5), all_wrong ? 255 : 256, place + 1, cycles};
        memcpy(records[block], record, sizeof record);
    }
    fake_take_time(rounds * 2e6, "tensor_speed", 100);
    if (load) usleep(rounds * 10);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned width,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **arguments, void **extra)
{
#define ARGUMENT(n) (*(uint64_t *)arguments[n])
    const char *name = function->name, *skipped;
    IN_CONTEXT;
    if ((skipped = text_setting(current->unit, "skip_kernel")) && !strcmp(skipped, name)) return 0;
    if (!strcmp(name, "known_answer")) {
        known_answer(blocks, width, (char *)ARGUMENT(0), (uint32_t *)ARGUMENT(1), ARGUMENT(2));
        return 0;
    }
    if (!strcmp(name, "units")) {
        units(function->ptx, blocks, ARGUMENT(0), (void *)ARGUMENT(1), ARGUMENT(4), ARGUMENT(5), stream != NULL);
        return 0;
    }
    uint64_t base = ARGUMENT(0), cells = ARGUMENT(1);
    if ((uint64_t)blocks * width * (strcmp(name, "verify") ? 1 : 2) < cells) return CUDA_ERROR_INVALID_VALUE;
    if (!strcmp(name, "flip") && (int64_t)ARGUMENT(4) < 0) base -= 16 * (cells - 1);
    memory_kernel(name, base, cells, ARGUMENT(2), strcmp(name, "fill") ? (uint64_t *)ARGUMENT(3) : NULL);
    return 0;
}

/* With `clustered_multiprocessors`, only that many can take part in a cluster. */
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra)
{
    IN_CONTEXT;
    if (config->numAttrs != 1 || config->attrs->id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) return CUDA_ERROR_INVALID_VALUE;
    if (!setting(GPU_OF(current->unit), "clusters", 1) || config->gridDimX % config->attrs->value.clusterDim.x)
        return CUDA_ERROR_INVALID_CLUSTER_SIZE;
    CUresult code = cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX, config->blockDimY,
                                   config->blockDimZ, config->sharedMemBytes, config->hStream, arguments, extra);
    uint32_t (*records)[4] = (void *)ARGUMENT(1), most = setting(current->unit, "clustered_multiprocessors", MULTIPROCESSORS);
    for (unsigned block = 0; block < config->gridDimX; block++)
        if (records[block][2] > most) records[block][2] -= most;
    return code;
}
