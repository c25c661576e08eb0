/* The machine code that is read and written, for each processor. */
#include "built_in.h"

#include <string.h>

#if defined(__x86_64__)

enum { CALL = 0xe8, JUMP = 0xe9, NOP = 0x90, INT3 = 0xcc, FUNCTION_ALIGNMENT = 16 };

void write_jump(uint8_t *out, const uint8_t *from, const uint8_t *to) {
  int32_t distance = (int32_t)((intptr_t)to - (intptr_t)(from + JUMP_BYTES));
  out[0] = JUMP;
  memcpy(out + 1, &distance, sizeof distance);
}

void write_stub(uint8_t *out, const void *to) {
  static const uint8_t code[] = {0xff, 0x25, 2, 0, 0, 0, INT3, INT3}; /* jmp *2(%rip) */
  memcpy(out, code, sizeof code);
  memcpy(out + sizeof code, &to, sizeof to);
}

bool has_call(const uint8_t *code, size_t size, const uint8_t *callee) {
  const uint8_t *end = code + size;
  for (; (code = memchr(code, CALL, (size_t)(end - code))) && end - code >= JUMP_BYTES; code++) {
    int32_t distance;
    memcpy(&distance, code + 1, sizeof distance);
    if ((intptr_t)callee - (intptr_t)(code + JUMP_BYTES) == distance)
      return true;
  }
  return false;
}

/* The longer forms of nop are 0f 1f, after any number of prefixes. */
bool is_padding(const uint8_t *code, size_t size) {
  size_t gap = -(uintptr_t)code % FUNCTION_ALIGNMENT;
  if (gap < size)
    return false;
  size_t filled = 0;
  while (filled < size && (code[filled] == NOP || code[filled] == INT3))
    filled++;
  if (filled == size)
    return true;
  while (filled < gap && (code[filled] == 0x66 || code[filled] == 0x2e))
    filled++;
  return filled + 2 < gap && code[filled] == 0x0f && code[filled + 1] == 0x1f;
}

#elif defined(__aarch64__)

static const uint32_t branch = 0x14000000, branch_and_link = 0x94000000;

static uint32_t encode(uint32_t opcode, const uint8_t *from, const uint8_t *to) {
  return opcode | ((uint32_t)((uintptr_t)to - (uintptr_t)from) >> 2 & 0x3ffffff);
}

void write_jump(uint8_t *out, const uint8_t *from, const uint8_t *to) {
  uint32_t instruction = encode(branch, from, to);
  memcpy(out, &instruction, sizeof instruction);
}

/* Any call may change x16, and a branch through it may land on `bti c`. */
void write_stub(uint8_t *out, const void *to) {
  static const uint32_t code[] = {0x58000050, 0xd61f0200}; /* ldr x16, .+8; br x16 */
  memcpy(out, code, sizeof code);
  memcpy(out + sizeof code, &to, sizeof to);
}

bool has_call(const uint8_t *code, size_t size, const uint8_t *callee) {
  for (size_t i = 0; i + JUMP_BYTES <= size; i += JUMP_BYTES) {
    uint32_t call = encode(branch_and_link, code + i, callee);
    if (memcmp(code + i, &call, sizeof call) == 0)
      return true;
  }
  return false;
}

/* Every function has room for one instruction. */
bool is_padding(const uint8_t *code, size_t size) {
  (void)code, (void)size;
  return false;
}

#endif
