/* A treap: a search tree by key, and a heap by a hash of each node's address. */
#include "tree.h"

#include <stddef.h>

static uint64_t priority_of(const struct tree_node *node) {
  const uint64_t odd = 0x9e3779b97f4a7c15;
  uint64_t bits = (uintptr_t)node * odd;
  return (bits ^ bits >> 32) * odd;
}

void tree_insert(struct tree_node **root, struct tree_node *node, tree_key_fn key_of) {
  uint64_t key = key_of(node);
  struct tree_node **place = root;
  while (*place && priority_of(*place) > priority_of(node))
    place = key < key_of(*place) ? &(*place)->left : &(*place)->right;
  /* The subtree that it displaces is split into its two children. */
  struct tree_node *rest = *place;
  struct tree_node **smaller = &node->left;
  struct tree_node **larger = &node->right;
  while (rest) {
    if (key_of(rest) < key) {
      *smaller = rest;
      smaller = &rest->right;
      rest = rest->right;
    } else {
      *larger = rest;
      larger = &rest->left;
      rest = rest->left;
    }
  }
  *smaller = *larger = NULL;
  *place = node;
}

void tree_remove(struct tree_node **root, const struct tree_node *node, tree_key_fn key_of) {
  uint64_t key = key_of(node);
  struct tree_node **place = root;
  while (*place != node)
    place = key < key_of(*place) ? &(*place)->left : &(*place)->right;
  /* Its two children are merged into its place. */
  struct tree_node *smaller = node->left;
  struct tree_node *larger = node->right;
  while (smaller && larger) {
    if (priority_of(smaller) > priority_of(larger)) {
      *place = smaller;
      place = &smaller->right;
      smaller = smaller->right;
    } else {
      *place = larger;
      place = &larger->left;
      larger = larger->left;
    }
  }
  *place = smaller ? smaller : larger;
}

struct tree_node *tree_first_from(struct tree_node *root, uint64_t least, tree_key_fn key_of) {
  struct tree_node *first = NULL;
  for (struct tree_node *node = root; node;) {
    if (key_of(node) < least) {
      node = node->right;
    } else {
      first = node;
      node = node->left;
    }
  }
  return first;
}
