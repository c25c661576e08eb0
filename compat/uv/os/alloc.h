/* Allocation, through whatever uv_replace_allocator installed. */
#ifndef GYRE_UV_ALLOC_H
#define GYRE_UV_ALLOC_H

#include <stddef.h>

void *mem_alloc(size_t size);
void *mem_calloc(size_t count, size_t size);
void *mem_realloc(void *memory, size_t size);
void mem_free(void *memory);
char *mem_strndup(const char *text, size_t length);
char *mem_strdup(const char *text);

#endif
