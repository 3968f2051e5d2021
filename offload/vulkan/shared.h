// A shader's arguments are a struct that C++ and GLSL both read, between these macros. Its members are of the types
// Address, Index, int and float. One that is a member of another has a multiple of 8 bytes, as GLSL adds no padding.
#ifndef FERRY_VULKAN_SHARED_H
#define FERRY_VULKAN_SHARED_H

#ifdef __cplusplus
#include <ferry/types.hpp>

#define FERRY_SHARED_BEGIN namespace ferry::vulkan {
#define FERRY_SHARED_END }

FERRY_SHARED_BEGIN
using Address = std::uint64_t;
FERRY_SHARED_END
#else
#define Address uint64_t
#define Index int64_t
#define FERRY_SHARED_BEGIN
#define FERRY_SHARED_END
#endif

#endif
