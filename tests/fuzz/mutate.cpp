#include "mutate.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <vector>

namespace nnferry::fuzz {
namespace {

using Random = std::mt19937;

template <typename List>
auto& any_of(List& list, Random& random) {
  return list[random() % std::size(list)];
}

std::int64_t any_integer(Random& random) {
  using Limits = std::numeric_limits<std::int64_t>;
  static constexpr std::int64_t kEdges[] = {
      0, 0, -1, -100, 1000, (1LL << 31) - 1, 1LL << 32, 1LL << 40, 1LL << 62, Limits::max(), Limits::min()};
  return random() % 2 == 0 ? any_of(kEdges, random) : static_cast<std::int64_t>(random() % 24) - 4;
}

float any_real(Random& random) {
  using Limits = std::numeric_limits<float>;
  static constexpr float kEdges[] = {0, -1, 0.5F, 1e-30F, 1e10F, 1e30F, Limits::infinity(), Limits::quiet_NaN()};
  return any_of(kEdges, random);
}

template <typename Number>
void overwrite_one(std::string& bytes, Number number, Random& random) {
  std::memcpy(&bytes[random() % (bytes.size() / sizeof number) * sizeof number], &number, sizeof number);
}

bool is_text(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](unsigned char c) { return c >= ' ' || c == '\n'; });
}

enum WireType : std::uint8_t { kVarint = 0, kDelimited = 2, kFixed32 = 5 };

/// A field of a protobuf message whose schema is unknown.
struct Field {
  std::uint32_t tag = 0;
  std::uint64_t number = 0;
  std::string bytes;
  std::vector<Field> message;

  [[nodiscard]] std::uint32_t type() const { return tag % 8; }
};

std::optional<std::vector<Field>> parse(std::string_view bytes, int depth) {
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                            static_cast<int>(bytes.size()));
  std::vector<Field> fields;
  while (in.BytesUntilLimit() > 0) {
    Field& field = fields.emplace_back();
    field.tag = in.ReadTag();
    const bool has_number = field.type() == kVarint || field.type() == kDelimited;
    if (field.tag < 8 || (has_number && !in.ReadVarint64(&field.number))) return std::nullopt;
    if (field.type() == kVarint) continue;
    const std::uint64_t size = has_number ? field.number : field.type() == kFixed32 ? 4 : 8;
    if (size > bytes.size() || !in.ReadString(&field.bytes, static_cast<int>(size))) return std::nullopt;
    const bool is_name = !field.bytes.starts_with('\n') && is_text(field.bytes);
    if (has_number && !is_name && depth > 0) field.message = parse(field.bytes, depth - 1).value_or(field.message);
  }
  return fields;
}

std::string serialize(const std::vector<Field>& fields) {
  std::string result;
  {
    google::protobuf::io::StringOutputStream stream(&result);
    google::protobuf::io::CodedOutputStream out(&stream);
    for (const Field& field : fields) {
      const std::string bytes = field.message.empty() ? field.bytes : serialize(field.message);
      out.WriteTag(field.tag);
      if (field.type() == kVarint) out.WriteVarint64(field.number);
      if (field.type() == kDelimited) out.WriteVarint64(bytes.size());
      out.WriteString(bytes);
    }
  }
  return result;
}

struct Place {
  std::vector<Field>* list;
  std::size_t index;

  [[nodiscard]] Field& field() const { return (*list)[index]; }
};

void gather(std::vector<Field>& fields, std::vector<Place>& places) {
  for (std::size_t index = 0; index < fields.size(); ++index) {
    places.push_back({&fields, index});
    gather(fields[index].message, places);
  }
}

void mutate_message(std::vector<Field>& fields, Random& random) {
  std::vector<Place> places;
  gather(fields, places);
  const Place place = any_of(places, random);
  Field& field = place.field();
  const auto position = place.list->begin() + static_cast<std::ptrdiff_t>(place.index);
  const auto choice = random() % 8;
  if (choice == 0) {
    place.list->erase(position);
  } else if (choice == 1) {
    place.list->insert(position, Field(field));
  } else if (field.type() == kVarint) {
    field.number = any_integer(random);
  } else if (!field.message.empty() || is_text(field.bytes)) {
    std::erase_if(places, [&](const Place& other) {
      return other.field().type() != field.type() || other.field().message.empty() != field.message.empty() ||
             (!field.message.empty() && other.field().tag != field.tag);
    });
    Field other = any_of(places, random).field();
    other.tag = field.tag;
    field = std::move(other);
  } else if (field.bytes.size() % 8 == 0 && choice > 3) {
    overwrite_one(field.bytes, any_integer(random), random);
  } else if (field.bytes.size() % 4 == 0) {
    overwrite_one(field.bytes, any_real(random), random);
  } else {
    any_of(field.bytes, random) = static_cast<char>(any_integer(random));
  }
}

std::string mutate_text(std::string_view text, Random& random) {
  const auto is_part = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '-'; };
  std::vector<std::string_view> numbers;
  std::vector<std::string_view> words;
  for (auto start = text.begin(); (start = std::find_if(start, text.end(), is_part)) != text.end();) {
    const std::string_view token(start, std::find_if_not(start, text.end(), is_part));
    (token.find_first_of("-0123456789") == 0 ? numbers : words).push_back(token);
    start = token.end();
  }
  const bool is_number = random() % 4 != 0;
  const std::vector<std::string_view>& tokens = is_number ? numbers : words;
  if (tokens.empty()) return std::string(text);
  const std::string_view token = any_of(tokens, random);
  const std::size_t start = token.begin() - text.begin();
  std::string result(text);
  const auto choice = random() % 8;
  if (choice == 0)
    return result.erase(start, token.size() + (text.substr(start + token.size()).starts_with(',') ? 1 : 0));
  if (choice == 1) return result.insert(start, std::string(token) + ",");
  if (!is_number) return result.replace(start, token.size(), any_of(tokens, random));
  const bool is_real = token.find('.') != std::string_view::npos;
  return result.replace(start, token.size(),
                        is_real ? std::to_string(any_real(random)) : std::to_string(any_integer(random)));
}

}  // namespace

std::string mutate(std::string_view file, Random& random) {
  std::optional<std::vector<Field>> fields = is_text(file) ? std::nullopt : parse(file, 16);
  if (!fields) return mutate_text(file, random);
  mutate_message(*fields, random);
  return serialize(*fields);
}

}  // namespace nnferry::fuzz
