/* What all models that ingot builds have in common. Each header from `ingot build` has a copy. */
#ifndef INGOT_STATUS_H
#define INGOT_STATUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A call returns one of these, or a positive number if one of the model's own checks failed. */
enum {
  INGOT_OK = 0,
  INGOT_CANCELLED = -1,
  INGOT_WRONG_CPU = -2,
  INGOT_WRONG_SIZES = -3,
  INGOT_WRONG_ROWS = INGOT_WRONG_SIZES
};

/* A call fills this in, so it needs no initial value. */
typedef struct ingot_status {
  volatile int32_t cancel; /* Set it during a call, to end a loop of unknown length. */
  int32_t code;            /* What the call returned. */
  int64_t values[8];       /* The values that a failed check shows, each at the start of its slot. */
  int64_t first_row;       /* The row of the batch from which such a check counts positions. */
} ingot_status;

typedef struct ingot_pool ingot_pool;

#if __STDC_HOSTED__
#include <stdio.h>
#include <string.h>

/* A float of 2, 4 or 8 bytes. The kind 'b' is bfloat16. */
static inline double ingot_read_float(char kind, int bytes, uint64_t bits) {
  double wide;
  float narrow;
  uint32_t word = (uint32_t)(kind == 'b' ? bits << 16 : bits);
  if (bytes == 8) {
    memcpy(&wide, &bits, sizeof wide);
    return wide;
  }
  if (bytes == 2 && kind == 'f') {
    uint32_t sign = word >> 15 << 31, magnitude = word & 0x7fff;
    if (magnitude < 0x400) return (sign ? -1.0 : 1.0) * magnitude / (1 << 24);
    word = sign | ((magnitude << 13) + (magnitude < 0x7c00 ? 112u << 23 : 224u << 23));
  }
  memcpy(&narrow, &word, sizeof narrow);
  return (double)narrow;
}

static inline void ingot_show_value(char kind, int bytes, int64_t slot, char *text, size_t size) {
  const uint64_t top = (uint64_t)1 << (8 * bytes - 1), bits = (uint64_t)slot & (top - 1 + top);
  if (kind == 'p') {
    snprintf(text, size, "%s", bits ? "True" : "False");
  } else if (kind == 's') {
    snprintf(text, size, "%lld", (long long)((bits ^ top) - top));
  } else if (kind == 'u') {
    snprintf(text, size, "%llu", (unsigned long long)bits);
  } else {
    snprintf(text, size, "%.*g", bytes == 8 ? 15 : 7, ingot_read_float(kind, bytes, bits));
  }
}

static inline size_t ingot_append(char *buffer, size_t size, size_t length, const char *piece) {
  for (; *piece; ++piece, ++length) {
    if (length + 1 < size) buffer[length] = *piece;
  }
  return length;
}

/* Puts a status's values into a message, where each is marked by % with its kind and its size. */
static inline size_t ingot_format(const char *text, const ingot_status *status, char *buffer,
                                  size_t size) {
  const int64_t *value = status->values;
  size_t length = 0;
  char piece[80];
  for (; *text; ++text) {
    if (*text == '%' && *++text != '%') {
      ingot_show_value(text[0], text[1] - '0', *value++, piece, sizeof piece);
      ++text;
    } else {
      piece[0] = *text;
      piece[1] = '\0';
    }
    length = ingot_append(buffer, size, length, piece);
  }
  if (status->code > 0 && status->first_row) {
    snprintf(piece, sizeof piece, " (counting from row %lld)", (long long)status->first_row);
    length = ingot_append(buffer, size, length, piece);
  }
  if (size) buffer[length < size ? length : size - 1] = '\0';
  return length;
}

#ifdef __cplusplus
extern "C++" { /* A caller may have wrapped the header in extern "C". */
#include <memory>
#include <string>

inline std::string ingot_message(const char *(*error_text)(int), const ingot_status &status) {
  const char *text = error_text(status.code);
  std::string message(ingot_format(text, &status, nullptr, 0) + 1, '\0');
  message.resize(ingot_format(text, &status, &message[0], message.size()));
  return message;
}

/* Owns uninitialised memory that starts on a cache line. */
template <typename T>
class ingot_block {
 public:
  explicit ingot_block(size_t bytes) : memory_(new char[bytes + 63]) {}

  T *get() const {
    const uintptr_t padding = (0 - reinterpret_cast<uintptr_t>(memory_.get())) % 64;
    return static_cast<T *>(static_cast<void *>(memory_.get() + padding));
  }

 private:
  std::unique_ptr<char[]> memory_;
};
}
#endif
#endif
#endif
