/* Preloaded to give each process its own NCCL_HOSTID. NCCL then takes ranks on one GPU for ranks
 * on separate hosts, and really runs them, over loopback. NVIDIA does not support this for jobs.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((constructor)) static void name_this_host(void)
{
    char name[32];
    snprintf(name, sizeof name, "host-%d", getpid());
    setenv("NCCL_HOSTID", name, 1);
}
