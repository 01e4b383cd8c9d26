/* The reasons for which a cache has not replayed calls, with a count of the calls for each. */
#ifndef RLNI_CACHE_REASONS_H
#define RLNI_CACHE_REASONS_H

#include "watch/refusal.h"

/* These indexes have fixed texts. The reasons that calls bring with them come after. */
enum {
  RLNI_REASON_NONE,
  RLNI_REASON_DISABLED,
  RLNI_REASON_SEALED,
  RLNI_REASON_FULL,
  RLNI_REASON_ARGUMENTS_CHANGE,
  RLNI_REASON_REENTERED,
  RLNI_REASON_MEMORY,
  RLNI_REASON_CANCELLED,
  RLNI_REASON_NO_UPDATES,
  RLNI_REASON_BACKLOG,
  RLNI_FIXED_REASONS,
  RLNI_MAX_TEXTS = 64, /* past this, the reasons with one code share an entry */
  RLNI_MAX_REASONS = RLNI_MAX_TEXTS + RLN_REASON_VALUE_NEEDED + 1
};

typedef struct {
  rln_reason code;
  int32_t driver_code;
  const char *text;                   /* never changes once it is set */
  const char *_Atomic text_with_note; /* likewise; NULL if the front end has added nothing */
  uint64_t digest;
  _Atomic uint64_t eager; /* the calls that ran eagerly for it */
  /* The calls that had it and did not run eagerly: a strict cache failed them, or check mode or
   * a refused update replaced their graph. */
  _Atomic uint64_t others;
  bool announced;
  _Atomic bool mild; /* as in rlni_refusal */
} rlni_reason;

typedef struct {
  rlni_reason items[RLNI_MAX_REASONS];
  size_t count;
  uint8_t announced[RLNI_MAX_REASONS]; /* indexes, in the order in which calls first had them */
  size_t announced_count;
} rlni_reasons;

void rlni_reasons_init(rlni_reasons *reasons);
void rlni_reasons_free(rlni_reasons *reasons);

/* Gives the index of this refusal, which is added if it is new. Needs the caches' lock. */
uint16_t rlni_reasons_add(rlni_reasons *reasons, const rlni_refusal *refusal);

/* Whether this is the first call to have the reason. Needs the caches' lock. */
bool rlni_reasons_announce(rlni_reasons *reasons, uint16_t index);

/* Adds a front end's note to the text. Only the call that announced the reason may. */
void rlni_reason_add_note(rlni_reason *reason, const char *note);

RLNI_INLINE const char *rlni_reason_text(const rlni_reason *reason) {
  const char *text = reason->text_with_note;
  return text ? text : reason->text;
}

#endif
