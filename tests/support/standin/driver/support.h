/* Allocation that cannot fail, a list of pointers, and the table of handles. */
#ifndef STANDIN_DRIVER_SUPPORT_H_
#define STANDIN_DRIVER_SUPPORT_H_

#include <stddef.h>

_Noreturn void die(const char *what, const char *detail);
void *allocate(size_t size); /* zeroed */
void *reallocate(void *old, size_t size);
void *duplicate(const void *bytes, size_t size);
char *duplicate_text(const char *text, size_t length);
char *read_whole_file(const char *path); /* ends with a zero byte; NULL if it cannot be read */

static inline size_t round_up(size_t value, size_t unit) {
  return (value + unit - 1) / unit * unit;
}

struct list {
  void **items;
  size_t count, capacity;
};

void list_insert(struct list *list, size_t index, void *item);
void list_append(struct list *list, void *item);
void list_append_once(struct list *list, void *item);
void list_remove_at(struct list *list, size_t index);
void list_remove(struct list *list, const void *item);
void list_assign(struct list *list, const struct list *source);
void list_free(struct list *list);

enum kind {
  KIND_FREE,
  KIND_CONTEXT,
  KIND_STREAM,
  KIND_EVENT,
  KIND_GRAPH,
  KIND_NODE,
  KIND_EXEC,
  KIND_CONDITION,
  KIND_MODULE,
  KIND_LIBRARY,
  KIND_FUNCTION,
  KIND_KERNEL,
  KIND_USER_OBJECT,
  KIND_LOG_CALLBACK,
};

/* A handle is a slot and its generation: never the same twice, yet the table stays small. */
void *handle_open(enum kind kind, void *object);
void *handle_find(enum kind kind, const void *handle); /* NULL if stale or of another kind */
void handle_close(const void *handle);
void *handle_next(enum kind kind, size_t *cursor); /* each live object, from a cursor of 0 */

#endif /* STANDIN_DRIVER_SUPPORT_H_ */
