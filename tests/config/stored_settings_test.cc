// Whatever settings are accepted must read back from all that stores them.
#include <cmath>
#include <random>

#include "config/read_settings.h"
#include "core/json.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

// Fills fields with awkward values within their keys' ranges.
class Drawer {
 public:
  explicit Drawer(int seed) : random_(seed) {}

  void Fill(const Key& key) {
    range_ = key.range;
    std::visit([&](const auto& field) { Draw(field); }, key.field);
  }

 private:
  size_t Below(size_t count) { return random_() % count; }

  void Draw(bool* field) { *field = Below(2) == 1; }
  void Draw(const Choice& choice) { choice.set(Below(choice.names.size())); }
  void Draw(double* field) {
    const double any = std::ldexp(static_cast<double>(random_() >> 11), -Exponent());
    *field = std::clamp(any, range_.min, range_.max);
  }
  int Exponent() { return static_cast<int>(Below(Below(4) == 0 ? 1140 : 70)); }
  void Draw(int64_t* field) {
    *field = std::max(static_cast<int64_t>(random_() >> (1 + Below(63))),
                      static_cast<int64_t>(range_.min));
    if (range_.max < 0x1p63) *field = std::min(*field, static_cast<int64_t>(range_.max));
  }
  void Draw(std::string* field) {
    static const std::vector<std::string> pieces = {"a",
                                                    "0.7",
                                                    "7",
                                                    " ",
                                                    ",",
                                                    "[",
                                                    "]",
                                                    "#",
                                                    "=",
                                                    "\"",
                                                    "'''",
                                                    "\\",
                                                    "\\u0041",
                                                    "\n",
                                                    "\r",
                                                    "\t",
                                                    "é",
                                                    "語",
                                                    "🙂",
                                                    "\uEFE9",
                                                    "\u2028",
                                                    "\uFEFF",
                                                    "\xED\xA0\x80",
                                                    "\xEE\xBE"};
    field->clear();
    for (size_t n = Below(6); n > 0; --n)
      *field += Below(4) == 0 ? std::string(1, static_cast<char>(1 + Below(255)))
                              : pieces[Below(pieces.size())];
  }
  void Draw(StepRange* range) {
    for (int64_t& end : *range) Draw(&end);
    std::ranges::sort(*range);
  }
  void Draw(std::vector<RecipePhase>* phases) {
    phases->resize(Below(3));
    for (int64_t step = 1; RecipePhase & phase : *phases) {
      phase = {step += 1 + static_cast<int64_t>(Below(9))};
      Settings own;
      for (const Key& key : Keys(own)) {
        if (!key.name.starts_with("data.") || Below(2) == 0) continue;
        Fill(key);
        phase.words.push_back(key.name + "=" + key.Value());
      }
    }
  }
  void Draw(ParameterGroup* group) {
    Draw(&group->match);
    Draw(&group->lr_scale);
    Draw(&group->weight_decay);
    Draw(&group->frozen);
  }
  void Draw(Source* source) {
    source->paths.resize(1 + Below(3));
    for (std::string& path : source->paths) Draw(&path);
    const double any = std::ldexp(static_cast<double>(random_() >> 11), 30 - Exponent());
    source->weight = Below(2) == 0 ? 1 : any;
  }
  template <class T>
  void Draw(std::optional<T>* field) {
    Below(2) == 0 ? field->reset() : Draw(&field->emplace());
  }
  template <class T>
  void Draw(std::vector<T>* field) {
    field->resize(Below(3));
    for (T& item : *field) Draw(&item);
  }

  std::mt19937_64 random_;
  Key::Range range_;
};

// Compares the fields themselves, since a printer that lost something would lose it twice.
template <class T>
bool Same(T* a, T* b) {
  return *a == *b;
}
bool Same(const Choice& a, const Choice& b) { return a.get() == b.get(); }
bool Same(std::vector<Source>* a, std::vector<Source>* b) {
  return std::ranges::equal(*a, *b, [](const Source& x, const Source& y) {
    return x.paths == y.paths && x.weight == y.weight;
  });
}

void ExpectSame(Settings expected, StatusOr<Settings> got) {
  ASSERT_TRUE(got.ok()) << got.status();
  const std::vector<Key> ours = Keys(expected);
  const std::vector<Key> theirs = Keys(*got);
  for (size_t i = 0; i < ours.size(); ++i) {
    if (ours[i].IsReplaced()) continue;
    const auto same = [&]<class Field>(const Field& field) {
      return Same(field, std::get<Field>(theirs[i].field));
    };
    EXPECT_TRUE(std::visit(same, ours[i].field))
        << ours[i].name << ": " << ours[i].Value() << " became " << theirs[i].Value();
  }
}

Settings Drawn(int seed) {
  Settings settings;
  Drawer drawer(seed);
  for (const Key& key : Keys(settings)) drawer.Fill(key);
  return settings;
}

TEST(StoredSettings, ReadBackFromAFileACheckpointAndWords) {
  const Scratch dir;
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Settings settings = Drawn(seed);
    const std::string toml = ToToml(settings);
    EXPECT_EQ(AsUtf8(toml), toml);
    ExpectSame(settings, ReadSettings({dir.Write("run.toml", toml)}));

    Settings saved;
    EXPECT_EQ(ReadKeys(Keys(saved), toml, "checkpoint"), OkStatus());
    ExpectSame(settings, saved);

    const Settings other = Drawn(seed + 1);
    std::vector<std::string> words;
    for (const Key& key : Keys(settings)) words.push_back(key.name + "=" + key.Value());
    EXPECT_EQ(Join(words).find('\n'), std::string::npos);
    ExpectSame(settings, WithOverrides(other, words));
    ExpectSame(settings, WithOverrides(other, Differences(other, settings)));
  }
}

TEST(StoredSettings, HoldALongListOfFiles) {
  Settings settings;
  settings.data.train.emplace_back();
  for (int i = 0; i < 12150; ++i)
    settings.data.train[0].paths.push_back(Cat(std::string(80, 'd'), "/shard.", i, ".bin"));
  ASSERT_GT(ToToml(settings).size(), 1 << 20);
  const Scratch dir;
  ExpectSame(settings, ReadSettings({dir.Write("run.toml", ToToml(settings))}));
}

TEST(StoredSettings, BytesThatAreNotUtf8OpenInBothForms) {
  for (const char* toml : {"[data]\ntrain = [\"caf\xE9\"]", "[data]\ntrain = [\"caf\\uEFE9\"]"}) {
    const Scratch run;
    run.Write("metrics.jsonl", "");
    Settings saved;
    EXPECT_EQ(ReadKeys(Keys(saved), toml, "checkpoint"), OkStatus());
    for (const Settings& s : {saved, Must(ReadSettings({run.Write("settings.toml", toml)}))})
      EXPECT_EQ(s.data.train.at(0).paths.at(0), "caf\xE9");
  }
}

}  // namespace
}  // namespace lockstep::test
