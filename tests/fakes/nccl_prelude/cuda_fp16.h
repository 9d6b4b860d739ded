/* nccl.h includes this, and in C uses nothing from it. */
