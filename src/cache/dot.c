/* A cache's graphs in Graphviz's language. */
#include <stdlib.h>

#include "cache/cache.h"
#include "graph/retire.h"

/* The length of the UTF-8 sequence at `text`, or 0 if it is damaged, as a name cut short may be. */
static int sequence_length(const unsigned char *text) {
  const int length = *text < 0x80 ? 1 : *text < 0xc2 ? 0 : *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
  for (int i = 1; i < length; i++) {
    if ((text[i] & 0xc0) != 0x80) return 0;
  }
  return *text < 0xf5 ? length : 0;
}

/* Inside quotes, DOT reads backslash escapes and HTML entities: a name stays plain text. */
static void add_escaped(rlni_text *text, const char *name) {
  for (const unsigned char *at = (const unsigned char *)name; *at;) {
    const int length = sequence_length(at);
    if (*at == '"' || *at == '\\') {
      rlni_text_add(text, "\\%c", *at);
    } else if (*at == '&') {
      rlni_text_add(text, "&amp;");
    } else if (!length || *at < ' ' || *at == 0x7f) {
      rlni_text_add(text, "\\\\x%02x", *at);
    } else {
      rlni_text_add(text, "%.*s", length, (const char *)at);
    }
    at += length ? length : 1;
  }
}

static void add_edge(rlni_text *text, size_t number, size_t from, size_t to, const char *style) {
  rlni_text_add(text, "    g%zu_%zu -> g%zu_%zu%s;\n", number, from, number, to, style);
}

/* Where a flag that is not set leads, and where the end of the first body does. */
static void add_jumps(rlni_text *text, size_t number, const rlni_trace *trace, size_t head) {
  const size_t end = rlni_trace_body_end(trace, head);
  const bool is_loop = trace->launches.items[head].role == RLNI_TRACE_WHILE;
  add_edge(text, number, head, end, " [label=no]");
  add_edge(text, number, end - 1, is_loop ? head : rlni_trace_body_end(trace, end), "");
}

static void add_graph(rlni_text *text, size_t number, rln_device device, const rlni_trace *trace) {
  rlni_text_add(text, "  subgraph cluster_%zu {\n    label=\"graph %zu, %s\";\n", number, number,
                rlni_device_format(device).text);
  for (size_t i = 0; i < trace->launches.count; i++) {
    rlni_text_add(text, "    g%zu_%zu [label=\"", number, i);
    add_escaped(text, rlni_trace_name(trace, i).text);
    const rlni_trace_role role = trace->launches.items[i].role;
    const bool tests = role == RLNI_TRACE_WHILE || role == RLNI_TRACE_IF;
    rlni_text_add(text, "\"%s];\n",
                  role == RLNI_TRACE_LAUNCH  ? ""
                  : role == RLNI_TRACE_BREAK ? ", style=dashed"
                  : tests                    ? ", shape=diamond"
                                             : ", shape=plaintext");
    if (tests) add_jumps(text, number, trace, i);
  }
  const size_t chain = trace->launches.count ? trace->launches.count - 1 : 0;
  for (size_t i = 0; i < (trace->has_edges ? trace->edges.count : chain); i++) {
    const size_t from = trace->has_edges ? trace->edges.items[i].from : i;
    const size_t to = trace->has_edges ? trace->edges.items[i].to : i + 1;
    const rlni_trace_role role = trace->launches.items[to].role;
    if (role != RLNI_TRACE_ELSE && role != RLNI_TRACE_END_WHILE)
      add_edge(text, number, from, to, "");
  }
  rlni_text_add(text, "  }\n");
}

rln_status rln_cache_to_dot(rln_cache *cache, char **out_text) {
  RLNI_REQUIRE(out_text);
  *out_text = NULL;
  RLNI_REQUIRE(cache);
  rlni_lock(RLNI_LOCK_CACHES);
  const size_t count = cache->graphs.count;
  rlni_graph **graphs = (rlni_graph **)calloc(count + 1, sizeof(rlni_graph *));
  for (size_t i = 0; graphs && i < count; i++) {
    graphs[i] = cache->graphs.items[i]->graph;
    graphs[i]->references++;
  }
  rlni_unlock(RLNI_LOCK_CACHES);
  if (!graphs) return rlni_out_of_memory();

  rlni_text text = {0};
  rlni_text_add(&text, "digraph relaunch {\n  node [shape=box];\n  labelloc=t;\n  label=\"");
  add_escaped(&text, cache->name);
  rlni_text_add(&text, "\";\n");
  rln_status status = RLN_OK;
  for (size_t i = 0; i < count; i++) {
    rlni_trace scratch = {0};
    const rlni_trace *trace;
    if (status == RLN_OK) status = rlni_graph_describe(graphs[i], &scratch, &trace);
    if (status == RLN_OK) add_graph(&text, i + 1, graphs[i]->device, trace);
    rlni_trace_clear(&scratch);
    rlni_graph_release(graphs[i]);
  }
  free((void *)graphs);
  rlni_destroy_retired(NULL);
  rlni_text_add(&text, "}\n");
  if (status == RLN_OK) return rlni_text_finish(&text, out_text);
  free(text.bytes.items);
  return status;
}
