/* Seeded choices, for `shuffle` and virtual time. A generator is one word of SplitMix64 state. */
#ifndef GYRE_RANDOM_H
#define GYRE_RANDOM_H

#include <stdint.h>

/* A number below `bound`. */
static inline uint64_t draw(uint64_t *generator, uint64_t bound) {
  uint64_t bits = *generator += 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return (bits ^ bits >> 31) % bound;
}

/* A number below 2 to the `bits`, whose every order of magnitude is about as likely. */
static inline uint64_t draw_any_scale(uint64_t *generator, unsigned bits) {
  uint64_t bound = (uint64_t)2 << draw(generator, bits);
  return draw(generator, bound);
}

#endif
