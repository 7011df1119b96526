#include "nnferry/cases/sweep/sweep.h"

#include <algorithm>

#include "nnferry/cases/sweep/draw.h"

namespace nnferry::cases::sweep {
namespace {

constexpr int kAttempts = 200;
constexpr std::uint64_t kVariants = 4;
/// ONNX Runtime promises nothing below it, so few cases there get an answer.
constexpr int kFirstCommonOpset = 7;

const Recipes::Table& recipes() { return registered<Recipes>().all(); }

const Definition& draw_definition(Random& random, const std::vector<Definition>& definitions) {
  std::vector<const Definition*> tickets;
  for (const Definition& each : definitions)
    tickets.insert(tickets.end(), each.last_opset < kFirstCommonOpset ? 1 : 8, &each);
  return *random.pick(tickets);
}

int draw_opset(Random& random, const Definition& definition) {
  const bool is_common = definition.last_opset >= kFirstCommonOpset && random.percent(95);
  const int first = std::max(definition.first_opset, is_common ? kFirstCommonOpset : 1);
  return random.percent(60) ? first : static_cast<int>(random.between(first, definition.last_opset));
}

/// Frees the dimensions in which `other` differs, and some more.
void free_dimensions(Random& random, Sketch& sketch, const Sketch& other) {
  const bool are_named = random.percent(50);
  const int share = random.pick({0, 40, 100});
  for (std::size_t i = 0; i < sketch.operands.size(); ++i) {
    Operand& operand = sketch.operands[i];
    if (operand.is_constant || operand.is_sequence) continue;
    operand.names_free_axes = are_named;
    const Ints& dims = operand.items.at(0).dims();
    for (std::int64_t axis = 0; axis < std::ssize(dims); ++axis) {
      if (random.percent(share) || dims[axis] != other.operands[i].items.at(0).dims()[axis])
        operand.free_axes.push_back(axis);
    }
  }
}

std::optional<DrawnCase> try_case(Random random, const std::vector<Definition>& definitions, Recipe recipe) {
  const Definition& definition = draw_definition(random, definitions);
  const int opset = draw_opset(random, definition);
  const Random start = random.branch(0);
  const auto sketch_of = [&](std::uint64_t variant) {
    Draw draw(definition, opset, start, variant);
    recipe(draw);
    return draw.finish();
  };
  std::optional<Sketch> sketch = sketch_of(0);
  std::optional<std::string> model = sketch ? encode_model(*sketch) : std::nullopt;
  if (!model) return std::nullopt;
  DrawnCase drawn{*std::move(model), {encode_inputs(*sketch)}};
  if (drawn.data_sets[0].empty() || !random.percent(35)) return drawn;

  // A constant or an attribute may depend on a size. The next variant lets other sizes grow.
  Sketch second = *sketch;
  for (std::uint64_t variant = 1; variant <= kVariants && drawn.data_sets.size() == 1; ++variant) {
    std::optional<Sketch> other = sketch_of(variant);
    if (!other || !share_a_model(*sketch, *other) || !encode_model(*other)) continue;
    second = *std::move(other);
    drawn.data_sets.push_back(encode_inputs(second));
  }
  free_dimensions(random, *sketch, second);
  model = encode_model(*sketch);
  if (!model) return std::nullopt;
  drawn.model = *std::move(model);
  return drawn;
}

}  // namespace

std::vector<std::string> operators() {
  std::vector<std::string> names;
  for (const auto& [name, recipe] : recipes()) names.push_back(name);
  return names;
}

DrawnCase draw_case(const std::string& op, std::uint64_t seed, std::uint64_t index) {
  const auto recipe = recipes().find(op);
  if (recipe == recipes().end())
    fail("{} is not an operator of ONNX's default domain with a deterministic answer", printable(op));
  Random random = Random(seed).branch(index);
  for (const char letter : op) random = random.branch(static_cast<unsigned char>(letter));
  const std::vector<Definition> definitions = definitions_of(op);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (std::optional<DrawnCase> drawn = try_case(random.branch(attempt), definitions, recipe->second))
      return *std::move(drawn);
  }
  fail("no valid case of {} was found in {} attempts", op, kAttempts);
}

}  // namespace nnferry::cases::sweep
