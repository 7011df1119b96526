// Nodes with weights, and windows.

#include <fmt/format.h>

#include "nnferry/cases/sweep/graphs/drawing.h"

namespace nnferry::cases::sweep::graphs {
namespace {

using enum Motif::Takes;

Term linear_to(Drawing& d, const Term& x, std::int64_t outputs) {
  const std::int64_t inputs = x.size(-1).fixed();
  const Term bias = d.percent(70) ? weight({outputs}, "bias") : Term();
  if (d.percent(60)) {
    const Term y = matmul(x, d.percent(80) ? weight({inputs, outputs}) : transpose(weight({outputs, inputs}), {1, 0}));
    return bias.step ? y + bias : y;
  }
  const bool is_turned = d.percent(50);
  const Term matrix = is_turned ? weight({outputs, inputs}) : weight({inputs, outputs});
  const std::string attributes =
      fmt::format("transB = {:d}{}", is_turned, d.pick({"", "", ", alpha = 0.5", ", beta = 2.0"}));
  const Term y = op("Gemm", {op("Reshape", {x, ints({-1, inputs})}), matrix, bias}, attributes);
  return op("Reshape", {y, concat({size_of(x, 0), size_of(x, 1), ints({outputs})}, 0)}).sized(-1, outputs);
}

Term linear(Drawing& d, const Term& x) { return linear_to(d, x, d.between(1, 6)); }
Term square_linear(Drawing& d, const Term& x) { return linear_to(d, x, x.size(-1).fixed()); }

Term layer_norm(Drawing& d, const Term& x) {
  const std::int64_t width = x.size(-1).fixed();
  const Term bias = d.percent(60) ? weight({width}, "bias") : Term();
  const Term y =
      op("LayerNormalization", {x, weight({width}, "gain"), bias}, d.pick({"epsilon = 0.01", "epsilon = 0.5"}));
  return d.percent(30) ? y + weight({width}, "bias") : y;
}

Term embedding(Drawing& d, const Term& x) {
  const Term indices = input({x.size(0), x.size(1)}, DType::Int64, whole(d.pick({0, -4}), 3));
  if (d.percent(30))
    return x + op("Gather", {weight({8, x.size(-1).fixed()}), positions(x, 1)}).sized({x.size(1), x.size(2)});
  return x + op("Gather", {weight({4, x.size(-1).fixed()}), indices}).sized(x.sizes);
}

Term recurrent(Drawing& d, const Term& x) {
  const std::string cell = d.pick({"LSTM", "GRU", "RNN"});
  const std::int64_t gates = cell == "LSTM" ? 4 : (cell == "GRU" ? 3 : 1);
  const std::int64_t hidden = d.between(2, 3);
  return d.repeated(x, d.between(1, 2), [&](const Term& y, std::int64_t) {
    const std::string attributes =
        fmt::format("hidden_size = {}{}", hidden, cell == "GRU" ? d.pick({"", ", linear_before_reset = 1"}) : "");
    const Term bias = d.percent(70) ? weight({1, 2 * gates * hidden}, "bias") : Term();
    const Terms inputs{y, weight({1, gates * hidden, y.size(-1).fixed()}), weight({1, gates * hidden, hidden}), bias};
    const Term all = op(cell, inputs, attributes, 2);
    if (d.percent(30)) d.expose(all.sibling(1));
    return op("Squeeze", {all, ints({1})}).sized(-1, hidden);
  });
}

Term batch_norm(Drawing& d, const Term& x) {
  const Ints dims{x.size(1).fixed()};
  const Term gain = weight(dims, "gain");
  const Term bias = weight(dims, "bias");
  Term y = x;
  for (std::int64_t left = d.between(1, 2); left > 0; --left) {
    y = op("BatchNormalization", {y, gain, bias, weight(dims, "mean"), weight(dims, "variance", uniform(0.25, 2))},
           d.pick({"", "", "epsilon = 0.1"}));
  }
  return y;
}

Term group_norm(Drawing& d, const Term& x) {
  const std::int64_t channels = x.size(1).fixed();
  if (d.percent(30))
    return op("InstanceNormalization", {x, weight({channels}, "gain"), weight({channels}, "bias")}, "epsilon = 0.01");
  const std::int64_t groups = channels % 2 == 0 ? d.between(1, 2) : 1;
  const Term ones = table({groups}, Floats(groups, d.pick({1.0, 1.0, 1.0, 2.0})));
  const Term grouped = op("Reshape", {x, ints({0, groups, -1})});
  const Term y = op("InstanceNormalization", {grouped, ones, table({groups}, Floats(groups, 0))}, "epsilon = 0.01");
  const Term whole_again = op("Reshape", {y, op("Shape", {x}).typed(DType::Int64)});
  return (whole_again * weight({channels, 1, 1}, "gain")) + weight({channels, 1, 1}, "bias");
}

Term same_convolution(Drawing& d, const Term& x) {
  const std::int64_t channels = x.size(1).fixed();
  const std::int64_t groups = d.percent(30) ? channels : 1;
  const std::int64_t kernel = d.pick({1, 3, 3});
  const std::int64_t pad = kernel / 2 * d.pick({1, 1, 2});
  const Term bias = d.percent(50) ? weight({channels}, "bias") : Term();
  const bool pads_before = d.percent(35);
  const Term fill = d.percent(80) ? Term() : Term(d.pick({0.0, 1.0}));
  const Term padded = pads_before ? op("Pad", {x, ints({0, 0, pad, pad, 0, 0, pad, pad}), fill}) : x;
  const std::string attributes =
      fmt::format("group = {}, dilations = {}, pads = {}", groups, list(Ints(2, std::max<std::int64_t>(pad, 1))),
                  list(Ints(4, pads_before ? 0 : pad)));
  const Term y =
      op("Conv", {padded, weight({channels, channels / groups, kernel, kernel}, "kernel", uniform(-0.5, 0.5)), bias},
         attributes);
  return d.percent(20) ? y + weight({channels, 1, 1}, "bias") : y;
}

Term window(Drawing& d, const Term& x) {
  const std::string name = d.pick({"MaxPool", "MaxPool", "AveragePool", "AveragePool", "Conv"});
  const std::int64_t kernel = d.between(2, 3);
  const std::int64_t stride = d.between(1, 3);
  const Ints pads = d.percent(60) ? Ints(4, 0) : (d.percent(60) ? Ints(4, 1) : Ints{0, 0, 1, 1});
  const bool pads_before = d.percent(20);
  std::string attributes = fmt::format("kernel_shape = [{0}, {0}], strides = [{1}, {1}], pads = {2}", kernel, stride,
                                       list(pads_before ? Ints(4, 0) : pads));
  if (name == "AveragePool" && d.percent(40)) attributes += ", count_include_pad = 1";
  Terms inputs{pads_before ? op("Pad", {x, ints({0, 0, pads[0], pads[1], 0, 0, pads[2], pads[3]})}) : x};
  if (name == "Conv") inputs.push_back(weight({x.size(1).fixed(), x.size(1).fixed(), kernel, kernel}, "kernel"));
  const auto count = [&](std::int64_t size) { return ((size + pads[0] + pads[2] - kernel) / stride) + 1; };
  return op(name, inputs, attributes).sized(2, x.size(2).map(count)).sized(3, x.size(3).map(count));
}

Term upsampled(Drawing& d, const Term& x) {
  const std::int64_t channels = x.size(1).fixed();
  const Sizes sizes{x.size(0), channels, x.size(2) * 2, x.size(3) * 2};
  if (d.percent(30))
    return op("ConvTranspose", {x, weight({channels, channels, 2, 2}, "kernel")}, "strides = [2, 2]").sized(sizes);
  const std::string mode = d.pick({R"(mode = "nearest")", R"(mode = "linear")"});
  if (d.percent(50)) return op("Resize", {x, Term(), table({4}, {1, 1, 2, 2})}, mode).sized(sizes);
  return op("Resize", {x, Term(), Term(), op("Shape", {x}).typed(DType::Int64) * ints({1, 1, 2, 2})}, mode)
      .sized(sizes);
}

Term pixel_shuffle(Drawing& d, const Term& x) {
  const std::int64_t channels = x.size(1).fixed();
  const Term wide = channels % 4 == 0 ? x : op("Conv", {x, weight({4, channels, 1, 1}, "kernel")}).sized(1, 4);
  const std::int64_t left = wide.size(1).fixed() / 4;
  const Term blocks =
      op("Reshape", {wide, concat({size_of(x, 0), ints({left, 2, 2}), size_of(x, 2), size_of(x, 3)}, 0)});
  const Ints order = d.percent(80) ? Ints{0, 1, 4, 2, 5, 3} : Ints{0, 1, 4, 3, 5, 2};
  const Term turned = transpose(blocks.sized({x.size(0), left, 2, 2, x.size(2), x.size(3)}), order);
  const Term target = concat({size_of(x, 0), ints({left}), size_of(x, 2) * ints({2}), size_of(x, 3) * ints({2})}, 0);
  return op("Reshape", {turned, target}).sized({x.size(0), left, x.size(2) * 2, x.size(3) * 2});
}

/// As TensorFlow's models come: with the channels last between the convolutions.
Term channels_last(Drawing& d, const Term& x) {
  const Term last = transpose(same_convolution(d, x), {0, 2, 3, 1});
  return same_convolution(d, transpose(d.keeping_sizes(last, 2), {0, 3, 1, 2}));
}

Term global_pool(Drawing& d, const Term& x) {
  const Term y = op(d.pick({"GlobalAveragePool", "GlobalMaxPool"}), {x}).sized({x.size(0), x.size(1), 1, 1});
  return x * op("Sigmoid", {same_convolution(d, y)});
}

}  // namespace

void add_layer_motifs(Motifs& motifs) {
  motifs.insert(motifs.end(), {{linear, Rows, 3},
                               {square_linear, Rows, 8, true},
                               {layer_norm, Rows, 3, true},
                               {embedding, Rows, 2, true},
                               {recurrent, Rows, 2},
                               {batch_norm, Image, 6, true},
                               {group_norm, Image, 3, true},
                               {same_convolution, Image, 10, true},
                               {window, Image, 8},
                               {upsampled, Image, 2},
                               {pixel_shuffle, Image, 2},
                               {channels_last, Image, 3, true},
                               {global_pool, Image, 2, true}});
}

}  // namespace nnferry::cases::sweep::graphs
