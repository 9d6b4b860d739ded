/* A fake libnvidia-ml.so.1. With -DOLD_DRIVER it lacks the newer calls. */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include "machine.h"
#include <nvml.h>
#include <stdint.h>

#define HANDLE(unit) ((nvmlDevice_t)(intptr_t)((unit) + 1))
#define UNIT ((int)(intptr_t)device - 1)
#define QUERY do { ENTER(UNIT); if (setting(UNIT, "lost", 0)) return NVML_ERROR_GPU_IS_LOST; } while (0)
/* A negative setting stands for NOT_SUPPORTED. */
#define ANSWER(place, name, usual) do { \
    long long value_ = setting(UNIT, name, usual); \
    if (value_ < 0) return NVML_ERROR_NOT_SUPPORTED; \
    place = value_; } while (0)
#define GETTER(call, type, name, usual) \
    nvmlReturn_t call(nvmlDevice_t device, type *answer) { QUERY; ANSWER(*answer, name, usual); return 0; }

const char *nvmlErrorString(nvmlReturn_t code) { return "A fake error"; }
nvmlReturn_t nvmlShutdown(void) { return 0; }

nvmlReturn_t nvmlInitWithFlags(unsigned flags)
{
    ENTER(NODE);
    if (text_setting(NODE, "needs_module")) {
        char *wanted = strdupa(text_setting(NODE, "needs_module"));
        const char *loaded = file_text("/sys/module/nvidia/version");
        if (!loaded || strncmp(loaded, wanted, strlen(wanted))) return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
    }
    /* Like the real library, it pins nvidia_uvm for as long as the process lives. */
    open("/dev/nvidiactl", O_RDWR | O_CLOEXEC);
    open("/dev/nvidia-uvm", O_RDWR | O_CLOEXEC);
    return 0;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size)
{
    const char *text = text_setting(NODE, "driver");
    snprintf(version, size, "%s", text ? text : "580.95.05");
    return 0;
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version) { *version = setting(NODE, "cuda", 13000); return 0; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) { ENTER(NODE); *count = setting(NODE, "gpus", 1); return 0; }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *found)
{
    nvmlDevice_t device = *found = HANDLE(index);
    char node[32];
    QUERY;
    /* Like the real library, it keeps each GPU that it has touched open. */
    sprintf(node, "/dev/nvidia%lld", setting(UNIT, "minor", UNIT));
    open(node, O_RDWR | O_CLOEXEC);
    return 0;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size)
{
    QUERY;
    unit_uuid(UNIT, uuid);
    if (setting(UNIT, "bare_uuid", 0)) memmove(uuid, uuid + 4, strlen(uuid) - 3);
    return 0;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size) { QUERY; unit_name(UNIT, name, size); return 0; }

nvmlReturn_t nvmlDeviceGetVbiosVersion(nvmlDevice_t device, char *version, unsigned size)
{
    QUERY;
    snprintf(version, size, "96.00.%02llX", setting(UNIT, "vbios", 1));
    return 0;
}

nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t device, char *serial, unsigned size)
{
    QUERY;
    snprintf(serial, size, "16500000%05d", UNIT);
    return 0;
}

nvmlReturn_t nvmlDeviceGetBoardPartNumber(nvmlDevice_t device, char *number, unsigned size)
{
    QUERY;
    snprintf(number, size, "692-2G520-0200-000");
    return 0;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    QUERY;
    *pci = (nvmlPciInfo_t){.bus = unit_bus(UNIT)};
    sprintf(pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, pci->bus, 0);
    return 0;
}

GETTER(nvmlDeviceGetModuleId, unsigned, "slot", UNIT + 1)
GETTER(nvmlDeviceGetMinorNumber, unsigned, "minor", UNIT)
GETTER(nvmlDeviceGetDisplayActive, nvmlEnableState_t, "display", 0)
GETTER(nvmlDeviceGetPersistenceMode, nvmlEnableState_t, "persistent", 1)
GETTER(nvmlDeviceGetComputeMode, nvmlComputeMode_t, "compute_mode", 0)
GETTER(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, "pcie_generation", 5)
GETTER(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, "pcie_max_generation", 5)
GETTER(nvmlDeviceGetMaxPcieLinkWidth, unsigned, "pcie_max_width", 16)
GETTER(nvmlDeviceGetPcieReplayCounter, unsigned, "pcie_replays", 1)
GETTER(nvmlDeviceGetPowerUsage, unsigned, "milliwatts", 690000)
GETTER(nvmlDeviceGetEnforcedPowerLimit, unsigned, "milliwatt_limit", 700000)
GETTER(nvmlDeviceGetRetiredPagesPendingStatus, nvmlEnableState_t, "pages_pending", -1)
GETTER(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, "clock_reasons", 1)
GETTER(nvmlDeviceGetMaxMigDeviceCount, unsigned, "mig_capacity", MAX_SLOTS)
GETTER(nvmlDeviceGetGpuInstanceId, unsigned, "gpu_instance", UNIT / 100 + 6)
GETTER(nvmlDeviceGetComputeInstanceId, unsigned, "compute_instance", 0)

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned *width)
{
    struct context context;
    QUERY;
    ANSWER(*width, live_contexts(UNIT, &context, 1) ? "pcie_width" : "pcie_idle_width", 16);
    return 0;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor)
{
    QUERY;
    *major = setting(UNIT, "capability", 90) / 10, *minor = setting(UNIT, "capability", 90) % 10;
    return 0;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending)
{
    QUERY;
    ANSWER(*current, "mig", 0);
    ANSWER(*pending, "mig_pending", *current);
    return 0;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned slot, nvmlDevice_t *found)
{
    QUERY;
    *found = HANDLE(MIG_UNIT(UNIT, slot));
    return has_instance(UNIT, slot) ? 0 : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    QUERY;
    ANSWER(memory->total, "total", unit_total(UNIT));
    memory->free = unit_free(UNIT);
    memory->used = memory->total - memory->free;
    return 0;
}

/* The settings `compute`, `graphics` and `mps` add "PID BYTES" pairs to their list. */
static nvmlReturn_t list(nvmlDevice_t device, const char *kind, unsigned *count, nvmlProcessInfo_t *infos)
{
    struct context found[80];
    int real = !strcmp(kind, "compute") && !setting(UNIT, "hide_processes", 0);
    unsigned n = real ? live_contexts(UNIT, found, 64) : 0, room = *count;
    const char *text = text_setting(UNIT, kind);
    for (int length; text && sscanf(text, "%d %lld%n", &found[n].pid, &found[n].bytes, &length) == 2; n++)
        text += length;
    *count = n;
    if (n > room) return NVML_ERROR_INSUFFICIENT_SIZE;
    while (n--) infos[n] = (nvmlProcessInfo_t){.pid = found[n].pid, .usedGpuMemory = found[n].bytes};
    return 0;
}

#define LIST(call, kind) nvmlReturn_t call(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *infos) \
    { QUERY; return list(device, kind, count, infos); }

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates)
{
    QUERY;
    ANSWER(rates->gpu, "utilisation", 0);
    rates->memory = setting(UNIT, "memory_activity", 0);
    return 0;
}

/* Each context has the GPU's whole utilisation. */
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples, unsigned *count, unsigned long long since)
{
    struct context found[64];
    QUERY;
    unsigned n = live_contexts(UNIT, found, 64), room = *count;
    *count = n;
    if (!n) return NVML_ERROR_NOT_FOUND;
    if (!samples || n > room) return NVML_ERROR_INSUFFICIENT_SIZE;
    while (n--) samples[n] = (nvmlProcessUtilizationSample_t){found[n].pid, since + 1, setting(UNIT, "utilisation", 0)};
    return 0;
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned *megahertz)
{
    QUERY;
    *megahertz = clock == NVML_CLOCK_MEM ? 2619 : 1980;
    return 0;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t counter, unsigned long long *count)
{
    QUERY;
    if (!setting(UNIT, "ecc", 1)) return NVML_ERROR_NOT_SUPPORTED;
    int corrected = type == NVML_MEMORY_ERROR_TYPE_CORRECTED;
    ANSWER(*count, counter == NVML_AGGREGATE_ECC ? "ecc_lifetime" : corrected ? "ecc_corrected" : "ecc_uncorrected", 0);
    return 0;
}

nvmlReturn_t nvmlDeviceGetRetiredPages(nvmlDevice_t device, nvmlPageRetirementCause_t cause,
                                       unsigned *count, unsigned long long *addresses)
{
    QUERY;
    ANSWER(*count, cause ? "pages_retired" : "pages_retired_for_corrections", 0);
    return 0;
}

nvmlReturn_t nvmlDeviceGetEccMode(nvmlDevice_t device, nvmlEnableState_t *current, nvmlEnableState_t *pending)
{
    QUERY;
    if (setting(UNIT, "ecc_default", -1) < 0) return NVML_ERROR_NOT_SUPPORTED;
    *pending = *current = setting(UNIT, "ecc", 1);
    return 0;
}

nvmlReturn_t nvmlDeviceGetDefaultEccMode(nvmlDevice_t device, nvmlEnableState_t *mode)
{
    QUERY;
    ANSWER(*mode, "ecc_default", 1);
    return 0;
}

nvmlReturn_t nvmlDeviceGetRowRemapperHistogram(nvmlDevice_t device, nvmlRowRemapperHistogramValues_t *banks)
{
    QUERY;
    *banks = (nvmlRowRemapperHistogramValues_t){.max = 2550, .partial = 3};
    ANSWER(banks->low, "banks_low", 0);
    ANSWER(banks->none, "banks_spent", 0);
    return 0;
}

/* The type came with CUDA 13.1. The header gives no minor version, but this macro is as new. */
#ifndef NVML_RUSD_POLL_ALL
typedef struct { unsigned bUnrepairableMemory; } nvmlUnrepairableMemoryStatus_v1_t;
#endif

nvmlReturn_t nvmlDeviceGetUnrepairableMemoryFlag_v1(nvmlDevice_t device, nvmlUnrepairableMemoryStatus_v1_t *status)
{
    QUERY;
    ANSWER(status->bUnrepairableMemory, "unrepairable", 0);
    return 0;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *correctable,
                                       unsigned *uncorrectable, unsigned *pending, unsigned *failed)
{
    QUERY;
    ANSWER(*correctable, "rows_remapped", 0);
    ANSWER(*uncorrectable, "rows_remapped", 0);
    ANSWER(*pending, "rows_pending", 0);
    ANSWER(*failed, "rows_failed", 0);
    return 0;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *celsius)
{
    QUERY;
    ANSWER(*celsius, "temperature", 34);
    return 0;
}

nvmlReturn_t nvmlDeviceGetTemperatureThreshold(nvmlDevice_t device, nvmlTemperatureThresholds_t kind, unsigned *celsius)
{
    QUERY;
    *celsius = kind == NVML_TEMPERATURE_THRESHOLD_SHUTDOWN ? 95 : 89;
    return 0;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *active)
{
    if (link >= setting(UNIT, "nvlinks", 0)) return NVML_ERROR_NOT_SUPPORTED;
    *active = link >= setting(UNIT, "nvlinks_inactive", 0);
    return 0;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields)
{
    static long long reads[16];
    QUERY;
    int blackwell = setting(UNIT, "capability", 90) >= 100, counts = 0;
    for (int n = 0; n < count; n++) counts |= fields[n].fieldId == NVML_FI_DEV_NVLINK_ERROR_DL_CRC;
    /* Counters grow with each read, but a burst comes once, after the first. */
    long long read = counts ? ++reads[GPU_OF(UNIT)] : 0;
    long long errors = setting(UNIT, "crc_errors", 0) + read * setting(UNIT, "crc_growth", 0)
                     + (read > 1) * setting(UNIT, "crc_burst", 0);
    long long recoveries = read * setting(UNIT, "recovery_growth", 0);
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        long long value = -1;
        if (field->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION) value = setting(UNIT, "recovery", 0);
        if (field->fieldId == NVML_FI_DEV_NVLINK_GET_STATE) value = setting(UNIT, "nvlink_state", 0);
        if (field->fieldId == NVML_FI_DEV_NVLINK_ERROR_DL_CRC && !blackwell) value = errors;
        if (field->fieldId == NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS && blackwell) value = errors;
        if (field->fieldId == NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS && blackwell) value = recoveries;
        field->nvmlReturn = value < 0 ? NVML_ERROR_NOT_SUPPORTED : 0;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        field->value.ullVal = value < 0 ? 0 : value;
        int shutdown = field->fieldId == NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT;
        if ((shutdown || field->fieldId == NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT) && text_setting(UNIT, "margin")) {
            field->nvmlReturn = 0;
            field->valueType = NVML_VALUE_TYPE_SIGNED_INT;
            field->value.siVal = shutdown ? -8 : -2;
        }
    }
    return 0;
}

/* GPUs with the same `island` are joined by NVLink, and those with the same `switch` share one. */
static int share(nvmlDevice_t device, nvmlDevice_t other, const char *name)
{
    long long own = setting(UNIT, name, 0);
    return own && own == setting((intptr_t)other - 1, name, 0);
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t device, nvmlDevice_t other, nvmlGpuP2PCapsIndex_t kind, nvmlGpuP2PStatus_t *status)
{
    QUERY;
    *status = kind != NVML_P2P_CAPS_INDEX_NVLINK || share(device, other, "island") ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
    return 0;
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t device, nvmlDevice_t other, nvmlGpuTopologyLevel_t *level)
{
    QUERY;
    *level = share(device, other, "switch") ? NVML_TOPOLOGY_SINGLE : NVML_TOPOLOGY_SYSTEM;
    return 0;
}

#ifdef OLD_DRIVER
LIST(nvmlDeviceGetComputeRunningProcesses_v2, "compute")
LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, "graphics")

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *fabric)
{
    QUERY;
    ANSWER(fabric->state, "fabric_state", -1);
    return 0;
}
#else
LIST(nvmlDeviceGetComputeRunningProcesses_v3, "compute")
LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, "graphics")
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, "mps")
GETTER(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long, "clock_reasons", 1)
GETTER(nvmlDeviceGetMemoryBusWidth, unsigned, "bus_width", 5120)
GETTER(nvmlDeviceGetNumaNodeId, unsigned, "numa_node", -1)
GETTER(nvmlDeviceGetNumGpuCores, unsigned, "cores", -1)

nvmlReturn_t nvmlDeviceGetAddressingMode(nvmlDevice_t device, nvmlDeviceAddressingMode_t *mode)
{
    QUERY;
    ANSWER(mode->value, "addressing_mode", -1);
    return 0;
}

nvmlReturn_t nvmlSystemGetConfComputeState(nvmlConfComputeSystemState_t *state)
{
    state->ccFeature = setting(NODE, "confidential", 0);
    return 0;
}

nvmlReturn_t nvmlSystemGetConfComputeGpusReadyState(unsigned *ready) { *ready = setting(NODE, "confidential_ready", 1); return 0; }

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    QUERY;
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    ANSWER(memory->total, "total", unit_total(UNIT));
    memory->reserved = RESERVED;
    memory->used = unit_used(UNIT);
    memory->free = memory->total - RESERVED - memory->used;
    return 0;
}

nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t device, nvmlEccSramErrorStatus_t *status)
{
    QUERY;
    if (status->version != nvmlEccSramErrorStatus_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    ANSWER(status->bThresholdExceeded, "sram_threshold", 0);
    return 0;
}

nvmlReturn_t nvmlDeviceGetMarginTemperature(nvmlDevice_t device, nvmlMarginTemperature_t *margin)
{
    QUERY;
    if (margin->version != nvmlMarginTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    margin->marginTemperature = setting(UNIT, "margin", 0);
    return text_setting(UNIT, "margin") ? 0 : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetRepairStatus(nvmlDevice_t device, nvmlRepairStatus_t *status)
{
    QUERY;
    ANSWER(status->bChannelRepairPending, "repair_pending", 0);
    return 0;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *fabric)
{
    QUERY;
    if (fabric->version != nvmlGpuFabricInfo_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    ANSWER(fabric->state, "fabric_state", 0);
    ANSWER(fabric->status, "fabric_status", 0);
    ANSWER(fabric->healthMask, "fabric_health", 0);
    return 0;
}
#endif
