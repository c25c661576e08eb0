/* The keys and their values: a hash table with chains. */
#include "kv.h"

struct entry {
  struct entry *next;
  size_t key_length, value_length;
  char bytes[]; /* the key, then the value */
};

static struct entry **buckets;
static size_t bucket_count, entry_count;

/* FNV-1a. A server for strangers would need a hash with a secret key. */
static struct entry **bucket_of(struct slice key) {
  uint64_t hash = 0xcbf29ce484222325;
  for (size_t i = 0; i < key.length; i++)
    hash = (hash ^ (unsigned char)key.bytes[i]) * 0x100000001b3;
  return &buckets[(hash ^ hash >> 32) & (bucket_count - 1)];
}

static void grow(void) {
  struct entry **old = buckets;
  size_t old_count = bucket_count;
  bucket_count = old_count ? 2 * old_count : 64;
  buckets = allocated(calloc(bucket_count, sizeof(struct entry *)));
  for (size_t i = 0; i < old_count; i++) {
    for (struct entry *entry; (entry = old[i]);) {
      struct entry **bucket = bucket_of((struct slice){entry->bytes, entry->key_length});
      old[i] = entry->next;
      entry->next = *bucket;
      *bucket = entry;
    }
  }
  free(old);
}

/* The pointer to the key's entry, or the NULL at the end of its chain. */
static struct entry **find(struct slice key) {
  if (entry_count == bucket_count)
    grow();
  struct entry **place = bucket_of(key);
  while (*place && ((*place)->key_length != key.length ||
                    memcmp((*place)->bytes, key.bytes, key.length) != 0))
    place = &(*place)->next;
  return place;
}

struct slice store_get(struct slice key) {
  const struct entry *entry = *find(key);
  return entry ? (struct slice){entry->bytes + key.length, entry->value_length} : (struct slice){0};
}

void store_set(struct slice key, struct slice value) {
  struct entry **place = find(key), *next = *place ? (*place)->next : NULL;
  entry_count += !*place;
  struct entry *entry = allocated(realloc(*place, sizeof *entry + key.length + value.length));
  *entry = (struct entry){next, key.length, value.length};
  memcpy(entry->bytes, key.bytes, key.length);
  memcpy(entry->bytes + key.length, value.bytes, value.length);
  *place = entry;
}

bool store_delete(struct slice key) {
  struct entry **place = find(key), *entry = *place;
  if (!entry)
    return false;
  *place = entry->next;
  entry_count--;
  free(entry);
  return true;
}

void store_free(void) {
  for (size_t i = 0; i < bucket_count; i++) {
    for (struct entry *entry; (entry = buckets[i]); free(entry))
      buckets[i] = entry->next;
  }
  free(buckets);
}
