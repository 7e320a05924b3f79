#pragma once

// Marks a function that GPU kernels call too. Its header must stay within C++20, which is as far as
// nvcc goes.
#ifdef __CUDACC__
#define CONVSERVE_HOST_DEVICE __host__ __device__
#else
#define CONVSERVE_HOST_DEVICE
#endif
