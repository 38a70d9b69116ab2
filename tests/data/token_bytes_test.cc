#include "data/token_bytes.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"

namespace lockstep::test {
namespace {

std::vector<int32_t> BytesUnder(const std::string& decoder, const std::string& vocab) {
  return Must(BytesOfTokens({{"tokenizer.json", Cat(R"({"decoder": )", decoder, R"(,
      "added_tokens": [{"id": 0, "content": "<s>", "special": true}, {"id": 1, "content": " é"}],
      "model": {"vocab": )",
                                                    vocab, "}}")}}));
}

TEST(TokenBytes, AreThoseOfTheTextThatATokenSpells) {
  EXPECT_THAT(BytesUnder(R"({"type": "ByteLevel"})", R"({"Ġthe": 2, "Ã©": 3})"),
              testing::ElementsAre(0, 3, 4, 2));
  EXPECT_THAT(BytesUnder(R"({"replacement": "▁"})", R"({"▁thé": 2, "<0x0A>": 3})"),
              testing::ElementsAre(0, 3, 5, 1));
  EXPECT_THAT(BytesUnder(R"({"type": "WordPiece"})", R"({"##s": 2})"), testing::IsEmpty());
}

}  // namespace
}  // namespace lockstep::test
