/* All that nccl.h needs of the CUDA runtime, whose own headers need nvcc's. */
#include <stddef.h>
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
