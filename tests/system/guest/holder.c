/* holder KIND NAME: pins nvidia_uvm in one of the ways that a process can, says so, and waits. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static void *wait_for_ever(void *unused) { for (;;) pause(); }

int main(int count, char **arguments)
{
    const char *kind = arguments[1];
    pthread_t thread;
    prctl(PR_SET_NAME, arguments[2]);
    int node = open(strcmp(kind, "daemon") ? "/dev/nvidia-uvm" : "/dev/nvidiactl", O_RDWR);
    if (node < 0) return 1;
    if (!strcmp(kind, "mapping") && mmap(NULL, 4096, PROT_READ, MAP_SHARED, node, 0) != MAP_FAILED) close(node);
    puts("holding");
    fflush(stdout);
    if (!strcmp(kind, "closing")) close(node);
    if (!strcmp(kind, "thread") && !pthread_create(&thread, NULL, wait_for_ever, NULL)) pthread_exit(NULL);
    wait_for_ever(NULL);
}
