#include "data/document_index.h"

namespace lockstep {

StatusOr<int64_t> DocumentIndex::StartOf(OpenFiles& files, int64_t document) const {
  if (document == documents_) return tokens_;
  LS_ASSIGN(const int64_t start, ReadStart(files, document));
  if (start >= 0 && start <= tokens_) return start;
  return BadInput(path_, " is damaged: document ", document, " lies outside the tokens");
}

StatusOr<int64_t> DocumentIndex::FirstFrom(OpenFiles& files, int64_t token) const {
  int64_t document = 0;
  for (int64_t end = documents_; document < end;) {
    const int64_t middle = (document + end) / 2;
    LS_ASSIGN(const int64_t start, StartOf(files, middle));
    if (start < token) document = middle + 1;
    if (start >= token) end = middle;
  }
  return document;
}

Status DocumentIndex::MarkStarts(OpenFiles& files, int64_t first, std::span<uint8_t> starts) const {
  LS_ASSIGN(int64_t document, FirstFrom(files, first));
  for (; document < documents_; ++document) {
    LS_ASSIGN(const int64_t start, StartOf(files, document));
    if (start < first)
      return BadInput(path_, " is damaged: document ", document, " is out of order");
    if (start - first >= std::ssize(starts)) break;
    starts[start - first] = 1;
  }
  return OkStatus();
}

StatusOr<std::pair<int64_t, int64_t>> DocumentIndex::Around(OpenFiles& files, int64_t token) const {
  LS_ASSIGN(const int64_t next, FirstFrom(files, token + 1));
  LS_ASSIGN(const int64_t end, StartOf(files, next));
  if (next == 0) return std::pair{int64_t{0}, end};
  LS_ASSIGN(const int64_t begin, StartOf(files, next - 1));
  return std::pair{begin, end};
}

}  // namespace lockstep
