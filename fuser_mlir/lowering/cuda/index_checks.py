"""This is the CUDA that checks indices which come from the user's data.

A branch at each check would keep the loads behind it from being issued together. So a thread only
notes its first bad index, goes on with index 0, and reports what it noted at the kernel's end.
"""

from fuser_mlir.errors import IndexSite

RECORD = "index_error"
"""This names a kernel's `IndexError`.

A host that sets its `is_polled` reads it after the launch.
"""
RECORD_FORMAT = "=iiqqi"
"""The `struct` module reads the fields from `is_polled` to `site` with this format."""

DEFINITIONS = {
    "StrayIndex": """\
extern "C" {
__device__ void __assertfail(const char*, const char*, unsigned, const char*, unsigned long);
__device__ struct IndexError {
  int is_polled, is_taken;
  long long index, size;
  int site;
  char message[96];
} index_error;
}

__device__ char* append(char* end, const char* text) {
  while (*text) *end++ = *text++;
  return end;
}

__device__ char* append(char* end, long long number) {
  unsigned long long rest = number, place = 1;
  if (number < 0) *end++ = '-', rest = -rest;
#pragma unroll 1
  while (place <= rest / 10) place *= 10;
#pragma unroll 1
  for (; place; place /= 10) *end++ = '0' + rest / place % 10;
  return end;
}

// The first thread to come here records its index and, unless the host polls, fails an assertion.
__device__ __noinline__ void report_index(
    long long index, long long size, int site, const char* op, const char* file, unsigned line) {
  IndexError& error = index_error;
  if (atomicExch(&error.is_taken, 1)) return;
  error.index = index, error.size = size, error.site = site;
  if (error.is_polled) return;
  char* end = append(append(error.message, "the index "), index);
  append(append(end, " is out of range for an axis of size "), size);
  __threadfence_system();
  __assertfail(error.message, file, line, op, 1);
}

// A thread's first bad index. Zero means none, since it is in range for every axis.
struct StrayIndex {
  long long index = 0;
  int site = 0;
  template <bool wraps, class I, class N> __device__ N check(I given, N size, int here) {
    auto position = given + (wraps && given < 0 ? size : 0);
    bool is_valid = position >= 0 && position < size;
    if (!is_valid && !index) index = given, site = here;
    return is_valid ? position : 0;
  }
};"""
}

DECLARATION = "StrayIndex stray;"


def check(index: str, extent: str, wraps: bool, number: int) -> str:
    return f"stray.check<{str(wraps).lower()}>({index}, {extent}, {number})"


def report(site: IndexSite, extent: str, number: int) -> str:
    file, line, _ = site.location or ("", 0, 0)
    where = f"{number}, {_string_literal(site.op)}, {_string_literal(file)}, {line % (1 << 32)}u"
    failed = f"stray.index && stray.site == {number}"
    return f"if ({failed}) report_index(stray.index, {extent}, {where});"


def _string_literal(text: str) -> str:
    """All but letters, digits and the marks of a plain path are escaped, so text stays text."""

    def spell(byte: int) -> str:
        is_plain = bytes([byte]).isalnum() or byte in b"/._- "
        return chr(byte) if is_plain else f"\\{byte:03o}"

    return '"' + "".join(map(spell, text.encode())) + '"'
