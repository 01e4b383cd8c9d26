/* Counted destructors that graphs, execs and unfinished launches keep alive. */
#include "driver/model.h"

struct user_object {
  CUuserObject handle;
  void *pointer;
  CUhostFn destroy;
  size_t references;
};

static struct list awaiting_destructors;

static void release(struct user_object *object, size_t count) {
  if ((object->references -= count)) return;
  handle_close(object->handle);
  list_append(&awaiting_destructors, object);
}

void user_objects_share(struct list *to, const struct list *from) {
  for (size_t i = 0; i < from->count; ++i) {
    ++((struct user_object *)from->items[i])->references;
    list_append(to, from->items[i]);
  }
}

void user_objects_release(struct list *objects) {
  for (size_t i = 0; i < objects->count; ++i) release(objects->items[i], 1);
  list_free(objects);
}

void user_objects_run_destructors(void) {
  while (awaiting_destructors.count) {
    struct user_object *object = awaiting_destructors.items[--awaiting_destructors.count];
    callback_enter();
    object->destroy(object->pointer);
    callback_leave();
    free(object);
  }
}

CUresult model_cuUserObjectCreate(CUuserObject *out_object, void *pointer, CUhostFn destroy,
                                  unsigned count, unsigned flags) {
  REQUIRE(out_object && destroy && count && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC,
          INVALID_VALUE);
  struct user_object *object = allocate(sizeof *object);
  *object = (struct user_object){handle_open(KIND_USER_OBJECT, object), pointer, destroy, count};
  *out_object = object->handle;
  return CUDA_SUCCESS;
}

CUresult model_cuUserObjectRetain(CUuserObject handle, unsigned count) {
  struct user_object *object = handle_find(KIND_USER_OBJECT, handle);
  REQUIRE(object && count, INVALID_VALUE);
  object->references += count;
  return CUDA_SUCCESS;
}

CUresult model_cuUserObjectRelease(CUuserObject handle, unsigned count) {
  struct user_object *object = handle_find(KIND_USER_OBJECT, handle);
  REQUIRE(object && count && count <= object->references, INVALID_VALUE);
  release(object, count);
  return CUDA_SUCCESS;
}

CUresult model_cuGraphRetainUserObject(CUgraph graph_handle, CUuserObject handle, unsigned count,
                                       unsigned flags) {
  struct graph *graph = handle_find(KIND_GRAPH, graph_handle);
  struct user_object *object = handle_find(KIND_USER_OBJECT, handle);
  REQUIRE(graph && object && count && flags <= CU_GRAPH_USER_OBJECT_MOVE, INVALID_VALUE);
  if (flags != CU_GRAPH_USER_OBJECT_MOVE) object->references += count;
  while (count--) list_append(&graph->user_objects, object);
  return CUDA_SUCCESS;
}
