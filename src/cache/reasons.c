#include "cache/reasons.h"

#include <stdlib.h>

#include "base/containers.h"

static const struct {
  rln_reason code;
  const char *text;
} FIXED[RLNI_FIXED_REASONS] = {
    [RLNI_REASON_NONE] = {RLN_REASON_NONE, ""},
    [RLNI_REASON_DISABLED] = {RLN_REASON_DISABLED, "RELAUNCH_DISABLE is set"},
    [RLNI_REASON_SEALED] = {RLN_REASON_SEALED,
                            "the cache is sealed, and these arguments were not precaptured"},
    [RLNI_REASON_FULL] = {RLN_REASON_CACHE_FULL,
                          "the cache is full of graphs in use: more keys recur than max_graphs"},
    [RLNI_REASON_ARGUMENTS_CHANGE] =
        {RLN_REASON_ARGUMENTS_CHANGE,
         "the arguments keep changing, and few come back: explain() says which"},
    [RLNI_REASON_REENTERED] = {RLN_REASON_REENTERED,
                               "the graph, or its pool, was in use by the call that made this one"},
    [RLNI_REASON_MEMORY] = {RLN_REASON_OUT_OF_MEMORY, "out of host memory"},
    [RLNI_REASON_CANCELLED] = {RLN_REASON_FUNCTION_FAILED,
                               "the function failed or was interrupted before it was captured"},
    [RLNI_REASON_NO_UPDATES] =
        {RLN_REASON_UNSUPPORTED,
         "the device has no executables to update, so the function just ran"},
    [RLNI_REASON_BACKLOG] = {RLN_REASON_LIMIT_EXCEEDED,
                             "the graphs of many earlier calls were still to be destroyed"},
};
static const char TOO_MANY[] =
    "the capture was refused; the cache has too many reasons to keep this one";

/* Texts that differ only in their numbers are one reason, unless they arose in different places. */
static uint64_t digest_of(const rlni_refusal *refusal) {
  const uint64_t step = UINT64_C(0x9e3779b97f4a7c15);
  uint64_t digest = rlni_hash(0, refusal->note, strlen(refusal->note));
  bool in_number = false;
  for (const char *at = refusal->text; *at; at++) {
    in_number = (*at >= '0' && *at <= '9') || (in_number && strchr("abcdefx.+-", *at));
    if (!in_number && *at != '-') digest = (digest ^ (unsigned char)*at) * step;
  }
  return digest;
}

void rlni_reasons_init(rlni_reasons *reasons) {
  for (size_t i = 0; i < RLNI_FIXED_REASONS; i++) {
    reasons->items[i].code = FIXED[i].code;
    reasons->items[i].text = FIXED[i].text;
  }
  reasons->count = RLNI_FIXED_REASONS;
}

void rlni_reasons_free(rlni_reasons *reasons) {
  for (size_t i = 0; i < reasons->count; i++) {
    if (i >= RLNI_FIXED_REASONS && i < RLNI_MAX_TEXTS) free((void *)reasons->items[i].text);
    free((void *)reasons->items[i].text_with_note);
  }
}

uint16_t rlni_reasons_add(rlni_reasons *reasons, const rlni_refusal *refusal) {
  const uint64_t digest = digest_of(refusal);
  for (size_t i = RLNI_FIXED_REASONS; i < reasons->count; i++) {
    const rlni_reason *known = &reasons->items[i];
    const bool same = known->digest == digest && known->driver_code == refusal->driver_code;
    if (known->code == refusal->reason && (same || i >= RLNI_MAX_TEXTS)) {
      if (refusal->mild) reasons->items[i].mild = true;
      return (uint16_t)i;
    }
  }
  rlni_reason *added = &reasons->items[reasons->count];
  const bool keeps_text = reasons->count < RLNI_MAX_TEXTS;
  if (!(added->text = keeps_text ? strdup(refusal->text) : TOO_MANY)) return RLNI_REASON_MEMORY;
  added->code = refusal->reason;
  added->driver_code = keeps_text ? refusal->driver_code : 0;
  added->digest = digest;
  added->mild = refusal->mild;
  if (keeps_text) rlni_reason_add_note(added, refusal->note);
  return (uint16_t)reasons->count++;
}

bool rlni_reasons_announce(rlni_reasons *reasons, uint16_t index) {
  if (reasons->items[index].announced) return false;
  reasons->announced[reasons->announced_count++] = (uint8_t)index;
  return reasons->items[index].announced = true;
}

void rlni_reason_add_note(rlni_reason *reason, const char *note) {
  if (!*note) return;
  const size_t length = strlen(reason->text), note_size = strlen(note) + 1;
  char *text = malloc(length + note_size);
  if (!text) return; /* the text alone will do */
  memcpy(text, reason->text, length);
  memcpy(text + length, note, note_size);
  reason->text_with_note = text;
}
