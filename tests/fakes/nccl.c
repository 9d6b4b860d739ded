/* A fake libnccl.so.2. Its ranks meet, and really add up their data, through files.
 *
 * A group that has every GPU in the mask `nccl_bad` suffers `nccl_fault` (hang_join, hang, error or
 * wrong), unless the variable that `nccl_cure` names is set.
 */
#include "machine.h"
#include <dlfcn.h>
#include <nccl.h>
#include <sys/stat.h>

#define FROM_CUDA(type, name) ((type)dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))

struct ncclComm { char id[32]; int rank, count, unit, gpus, exchanges; };

ncclResult_t ncclGetVersion(int *version) { *version = setting(NODE, "nccl_version", 22809); return 0; }
const char *ncclGetErrorString(ncclResult_t code) { return code == ncclInvalidUsage ? "invalid usage" : "unhandled system error"; }
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) { *state = ncclSuccess; return 0; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    /* The name is at the far end, past NULs, so that only a whole copy of the id works. */
    memset(id, 0, sizeof *id);
    sprintf(id->internal + 100, "%d", getpid());
    mkdir(machine_path("nccl"), 0777);
    return 0;
}

static void post(ncclComm_t comm, const void *data, size_t size)
{
    char *draft = strdupa(machine_path("nccl/draft.%d", getpid()));
    FILE *file = fopen(draft, "w");
    fwrite(data, 1, size, file);
    fclose(file);
    rename(draft, machine_path("nccl/%s.%d.%d", comm->id, ++comm->exchanges, comm->rank));
}

static void fetch(ncclComm_t comm, int rank, void *data, size_t size)
{
    FILE *file;
    while (!(file = fopen(machine_path("nccl/%s.%d.%d", comm->id, comm->exchanges, rank), "r"))) usleep(5000);
    if (fread(data, 1, size, file) != size) abort();
    fclose(file);
}

static int suffers(ncclComm_t comm, const char *fault)
{
    long long bad = setting(NODE, "nccl_bad", 0);
    const char *cure = text_setting(NODE, "nccl_cure");
    if ((cure && getenv(cure)) || !(bad >> GPU_OF(comm->unit) & 1) || (comm->gpus & bad) != bad) return 0;
    return !strcmp(text_setting(NODE, "nccl_fault"), fault);
}

static ncclResult_t warn(ncclResult_t code, const char *message)
{
    if (getenv("NCCL_DEBUG")) fprintf(stderr, "host:1:1 [0] init.cc:1 NCCL WARN %s\n", message);
    return code;
}

ncclResult_t ncclCommInitRank(ncclComm_t *made, int count, ncclUniqueId id, int rank)
{
    ncclComm_t comm = *made = calloc(1, sizeof *comm);
    int duplicate = 0, hosts_differ = 0;
    *comm = (struct ncclComm){.rank = rank, .count = count, .unit = FROM_CUDA(int (*)(void), "fake_unit")()};
    ENTER(comm->unit);
    snprintf(comm->id, sizeof comm->id, "%.20s", id.internal + 100);
    if (!*comm->id || strcmp(getenv("NCCL_SOCKET_IFNAME"), "lo")) return ncclInvalidArgument;
    struct { int unit; char host[32]; } me = {comm->unit}, peer;
    snprintf(me.host, sizeof me.host, "%s", getenv("NCCL_HOSTID") ?: "");
    post(comm, &me, sizeof me);
    for (int other = 0; other < count; other++) {
        fetch(comm, other, &peer, sizeof peer);
        duplicate |= comm->gpus >> GPU_OF(peer.unit) & 1;
        hosts_differ |= strcmp(peer.host, me.host);
        comm->gpus |= 1 << GPU_OF(peer.unit);
    }
    if (duplicate && !hosts_differ && !(setting(NODE, "nccl_version", 0) >= 23000 && getenv("NCCL_MULTI_RANK_GPU_ENABLE")))
        return warn(ncclInvalidUsage, "Duplicate GPU detected");
    while (suffers(comm, "hang_join")) usleep(50000);
    return suffers(comm, "error") ? warn(ncclSystemError, text_setting(NODE, "nccl_message")) : 0;
}

ncclResult_t ncclAllReduce(const void *sent, void *result, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream)
{
    ENTER(comm->unit);
    if (type != ncclInt32 || operation != ncclSum) return ncclInvalidArgument;
    while (suffers(comm, "hang")) usleep(50000);
    FROM_CUDA(void (*)(double, const char *, long long), "fake_take_time")(4.0 * count, "nccl_rate", 200);
    if (count > 4 * MIB) return 0; /* only timed */
    int *sum = result, *part = malloc(4 * count);
    post(comm, sent, 4 * count);
    memset(sum, 0, 4 * count);
    for (int other = 0; other < comm->count; other++) {
        fetch(comm, other, part, 4 * count);
        for (size_t n = 0; n < count; n++) sum[n] += part[n];
    }
    sum[count / 2] += count > 1 && suffers(comm, "wrong");
    free(part);
    return 0;
}
