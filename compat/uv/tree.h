/* An ordered set of nodes that live inside their owners. It allocates nothing, so a signal handler
 * may read it. Each call takes logarithmic time. */
#ifndef GYRE_UV_TREE_H
#define GYRE_UV_TREE_H

#include <stdint.h>

/* A set is a pointer to its root, which is NULL while it is empty. */
struct tree_node {
  struct tree_node *left, *right;
};

/* Keys are unique, and a node's does not change while it is in the set. */
typedef uint64_t (*tree_key_fn)(const struct tree_node *node);

void tree_insert(struct tree_node **root, struct tree_node *node, tree_key_fn key_of);
void tree_remove(struct tree_node **root, const struct tree_node *node, tree_key_fn key_of);
/* The first node whose key is at least `least`, or NULL. */
struct tree_node *tree_first_from(struct tree_node *root, uint64_t least, tree_key_fn key_of);

#endif
