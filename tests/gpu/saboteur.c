/* Stands in front of the real libcuda, and flips one bit of device memory, once:
 *   SPOIL_KERNEL=NAME   SPOIL_OFFSET bytes into the block of that kernel's first argument, after it has run
 *   SPOIL_DOWNLOAD=SIZE in the middle of the first copy of that size to the host, before it starts
 * Or it edits PTX on its way to the driver, and changes what the chip is said to be:
 *   SPOIL_LABEL, SPOIL_INSTRUCTION, SPOIL_PTX   put that PTX after the first such instruction there
 *   SPOIL_MULTIPROCESSORS=63                     so that the blocks do not divide into clusters
 *   SPOIL_CAPABILITY=86                          so that an older chip's kernels are chosen
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) ((__typeof__(&name))dlsym(dlopen("libcuda-real.so", RTLD_NOW), #name))
int cuCtxSynchronize(void);
int cuMemGetAddressRange_v2(uint64_t *base, size_t *size, uint64_t address);
int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size);
int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size);
static void *victim;

static uint64_t number(const char *name) { return getenv(name) ? strtoull(getenv(name), NULL, 0) : 0; }

static void spoil(uint64_t address)
{
    FILE *note = fopen(getenv("SPOILED"), "wx");
    unsigned char byte;
    if (!note) return;
    REAL(cuCtxSynchronize)();
    REAL(cuMemcpyDtoH_v2)(&byte, address, 1);
    byte ^= 0x10;
    REAL(cuMemcpyHtoD_v2)(address, &byte, 1);
    REAL(cuCtxSynchronize)();
    fprintf(note, "%#lx", address);
    fclose(note);
}

int cuModuleGetFunction(void **function, void *module, const char *name)
{
    int code = REAL(cuModuleGetFunction)(function, module, name);
    if (getenv("SPOIL_KERNEL") && !strcmp(name, getenv("SPOIL_KERNEL"))) victim = *function;
    return code;
}

int cuLaunchKernel(void *function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned width,
                   unsigned block_y, unsigned block_z, unsigned shared, void *stream, void **arguments, void **extra)
{
    int code = REAL(cuLaunchKernel)(function, blocks, grid_y, grid_z, width, block_y, block_z, shared, stream, arguments, extra);
    uint64_t start = *(uint64_t *)arguments[0], base = start;
    size_t size;
    if (function != victim) return code;
    REAL(cuMemGetAddressRange_v2)(&base, &size, start);
    uint64_t address = base + number("SPOIL_OFFSET");
    if (address - start < 16ULL * blocks * width) spoil(address);
    return code;
}

int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size)
{
    if (size == number("SPOIL_DOWNLOAD")) spoil(from + size / 2);
    return REAL(cuMemcpyDtoH_v2)(to, from, size);
}

static const char *edit(const char *ptx)
{
    const char *at = getenv("SPOIL_LABEL") ? strstr(ptx, getenv("SPOIL_LABEL")) : NULL;
    char *edited;
    if (!at || !(at = strstr(at, getenv("SPOIL_INSTRUCTION")))) return ptx;
    at = strchr(at, ';') + 1;
    if (asprintf(&edited, "%.*s\n%s\n%s", (int)(at - ptx), ptx, getenv("SPOIL_PTX"), at) < 0) abort();
    return edited;
}

int cuModuleLoadData(void **module, const char *ptx) { return REAL(cuModuleLoadData)(module, edit(ptx)); }

int cuLibraryLoadData(void **library, const char *ptx, void *jit_options, void *jit_values, unsigned jit_count,
                      void *options, void *values, unsigned count)
{
    return REAL(cuLibraryLoadData)(library, edit(ptx), jit_options, jit_values, jit_count, options, values, count);
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    enum { MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76, SHARED_PER_MULTIPROCESSOR = 81 };
    int code = REAL(cuDeviceGetAttribute)(value, attribute, device), capability = number("SPOIL_CAPABILITY");
    if (number("SPOIL_MULTIPROCESSORS") && attribute == MULTIPROCESSORS) *value = number("SPOIL_MULTIPROCESSORS");
    if (capability && attribute == MAJOR) *value = capability / 10;
    if (capability && attribute == MINOR) *value = capability % 10;
    if (capability && capability < 70 && attribute == SHARED_PER_MULTIPROCESSOR) *value = 96 << 10;
    return code;
}
