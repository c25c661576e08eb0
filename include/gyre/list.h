/* Intrusive circular doubly linked lists. A list's head is a link that belongs to no item. */
#ifndef GYRE_LIST_H
#define GYRE_LIST_H

#include <stdbool.h>
#include <stddef.h>

/* Given a pointer to the field `member` of a `type`, returns a pointer to that `type`. */
#define GYRE_CONTAINER_OF(pointer, type, member)                                                   \
  ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Visits each link. The body may remove that link, and no other. */
#define GYRE_LIST_EACH(link, head)                                                                 \
  for (gyre_link * (link) = (head)->next, *link##_after = (link)->next; (link) != (head);          \
       (link) = link##_after, link##_after = (link)->next)

typedef struct gyre_link {
  struct gyre_link *next;
  struct gyre_link *prev;
} gyre_link;

static inline void gyre_list_init(gyre_link *head) {
  head->next = head;
  head->prev = head;
}

static inline bool gyre_list_empty(const gyre_link *head) {
  return head->next == head;
}

static inline void gyre_list_append(gyre_link *head, gyre_link *link) {
  link->next = head;
  link->prev = head->prev;
  head->prev->next = link;
  head->prev = link;
}

static inline void gyre_list_prepend(gyre_link *head, gyre_link *link) {
  gyre_list_append(head->next, link);
}

/* Leaves the link pointing at itself, so that removing it again is harmless. */
static inline void gyre_list_remove(gyre_link *link) {
  link->prev->next = link->next;
  link->next->prev = link->prev;
  gyre_list_init(link);
}

/* Removes and returns the first link, or returns NULL. */
static inline gyre_link *gyre_list_pop(gyre_link *head) {
  gyre_link *first = head->next;
  if (first == head)
    return NULL;
  head->next = first->next;
  first->next->prev = head;
  gyre_list_init(first);
  return first;
}

/* Moves every link of `from` to the end of `to`. */
static inline void gyre_list_splice(gyre_link *to, gyre_link *from) {
  if (gyre_list_empty(from))
    return;
  from->next->prev = to->prev;
  to->prev->next = from->next;
  from->prev->next = to;
  to->prev = from->prev;
  gyre_list_init(from);
}

/* Initialises `to`, and moves every link of `from` to it. */
static inline void gyre_list_take(gyre_link *to, gyre_link *from) {
  gyre_list_init(to);
  gyre_list_splice(to, from);
}

#endif
