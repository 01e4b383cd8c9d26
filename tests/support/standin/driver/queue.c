/* The order of work. Nothing runs until something waits for it, and then only what it waits for,
 * on the waiting thread. A missing dependency therefore gives a wrong value every time. */
#include "driver/model.h"

/* Like a real launch queue, ours makes the caller wait when it is full. */
enum { QUEUE_DEPTH = 4096 };

struct operation {
  struct operation *next;
  struct mark after;
  struct work *work; /* NULL if it only waits */
};

struct mark mark_end_of(struct stream *stream) { return (struct mark){stream, stream->submitted}; }

void mark_move(struct mark *mark, struct mark to) {
  struct stream *previous = mark->stream;
  if (to.stream) ++to.stream->references;
  *mark = to;
  if (previous) stream_release(previous);
}

bool mark_reached(struct mark mark) {
  return !mark.stream || mark.stream->completed >= mark.position;
}

static void run_first(struct stream *stream) {
  struct operation *operation = stream->first;
  stream->running = true;
  mark_wait(operation->after);
  mark_move(&operation->after, (struct mark){0});
  if (operation->work) {
    work_run(operation->work);
    work_release(operation->work);
  }
  stream->first = operation->next;
  free(operation);
  ++stream->completed;
  stream->running = false;
  driver_wake();
  if (!stream->first) stream_release(stream);
}

void mark_wait(struct mark mark) {
  if (mark_reached(mark)) return;
  ++mark.stream->references;
  while (!mark_reached(mark)) {
    if (mark.stream->running) {
      driver_wait();
    } else {
      run_first(mark.stream);
    }
  }
  stream_release(mark.stream);
}

/* The first query finds the work pending and the second runs it, so polling loops end. */
CUresult mark_poll(struct mark mark, bool *polled) {
  if (mark_reached(mark)) return CUDA_SUCCESS;
  REQUIRE(!mark.stream->running, NOT_READY);
  *polled = !*polled;
  REQUIRE(!*polled, NOT_READY);
  mark_wait(mark);
  return driver.sticky_error;
}

static struct operation *append(struct stream *stream) {
  struct operation *operation = allocate(sizeof *operation);
  if (stream->first) {
    stream->last->next = operation;
  } else {
    stream->first = operation;
    stream->polled = false;
    ++stream->references; /* a busy stream outlives its handle */
  }
  stream->last = operation;
  if (++stream->submitted - stream->completed > QUEUE_DEPTH) {
    mark_move(&this_thread.backlog, (struct mark){stream, stream->submitted - QUEUE_DEPTH / 2});
  }
  return operation;
}

void stream_follow(struct stream *stream, struct mark mark) {
  if (mark.stream != stream && !mark_reached(mark)) mark_move(&append(stream)->after, mark);
}

static void follow_new_work(struct stream *stream, struct stream *leader, uint64_t *followed) {
  if (*followed == leader->submitted) return;
  *followed = leader->submitted;
  stream_follow(stream, mark_end_of(leader));
}

void stream_follow_implicitly(struct stream *stream) {
  struct context *context = stream->context;
  if (stream->blocking) {
    follow_new_work(stream, context->legacy, &stream->legacy_position);
  } else if (stream == context->legacy) {
    for (size_t i = 0; i < context->blocking_streams.count; ++i) {
      struct stream *other = context->blocking_streams.items[i];
      follow_new_work(stream, other, &other->position_in_legacy);
    }
  }
}

void stream_submit(struct stream *stream, struct work *work) {
  if (stream->capture) {
    capture_add(stream, work);
    return;
  }
  stream_follow_implicitly(stream);
  append(stream)->work = work;
}

CUresult stream_finish(struct stream *stream) {
  mark_wait(mark_end_of(stream));
  return driver.sticky_error;
}
