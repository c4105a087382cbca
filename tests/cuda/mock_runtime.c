/* A CUDA runtime for one imaginary Ampere card. Its memory is the host's, and no kernel runs. */
#include <stdlib.h>
#include <string.h>

int cudaGetDeviceCount(int *count) { *count = 1; return 0; }
int cudaGetDevice(int *device) { *device = 0; return 0; }
int cudaMemGetInfo(size_t *unused, size_t *total) { *unused = *total = 1UL << 34; return 0; }
int cudaMalloc(void **address, size_t size) { *address = calloc(size, 1); return 0; }
int cudaMallocHost(void **address, size_t size) { return cudaMalloc(address, size); }
int cudaFree(void *address) { free(address); return 0; }
int cudaFreeHost(void *address) { return cudaFree(address); }
int cudaMemcpy(void *to, const void *from, size_t size) { memmove(to, from, size); return 0; }
int cudaMemcpyAsync(void *to, const void *from, size_t size) { return cudaMemcpy(to, from, size); }
int cudaStreamCreateWithFlags(void **stream) { *stream = malloc(1); return 0; }

/* Offsets in CUDA 11.8's cudaDeviceProp. */
enum { WARP_SIZE = 308, THREADS_PER_BLOCK = 320, MAJOR = 360, PROCESSORS = 388, THREADS_PER_PROCESSOR = 624, SIZE = 728 };

int cudaGetDeviceProperties(char *properties) {
    memset(properties, 0, SIZE);
    *(int *)(properties + WARP_SIZE) = 32;
    *(int *)(properties + THREADS_PER_BLOCK) = 1024;
    *(int *)(properties + MAJOR) = 8;
    *(int *)(properties + PROCESSORS) = 108;
    *(int *)(properties + THREADS_PER_PROCESSOR) = 2048;
    return 0;
}
