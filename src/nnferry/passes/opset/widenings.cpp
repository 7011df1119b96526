// The versions in which a node that also fits the version before means the same as it did there. Some reword the
// definition, to say what runtimes do in every version.

#include "nnferry/passes/opset/steps.h"

namespace nnferry::opset {

void add_widenings(StepTable& table) {
  table.widen(9, "BatchNormalization Cast Flatten Gemm Greater Less MatMul PRelu");
  table.widen(10, "Upsample");
  table.widen(11, "AveragePool Conv ConvTranspose Loop LpPool MaxPool MaxUnpool NonMaxSuppression");
  table.widen(12, "MaxPool ReduceMax ReduceMin");
  table.widen(13,
              "Abs Add ArgMax ArgMin Cast Ceil Clip Concat Constant DepthToSpace Div Dropout Equal Erf Exp Expand "
              "Flatten Floor Gather GatherElements GatherND Gemm Greater Identity If IsNaN LRN Less Log Loop MatMul "
              "Max Mean MeanVarianceNormalization Min Mod Mul Neg NegativeLogLikelihoodLoss NonZero Pad Pow Reciprocal "
              "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
              "ReduceSumSquare Relu Reshape Resize ScatterElements ScatterND Shape Sigmoid Sign Size Slice "
              "SoftmaxCrossEntropyLoss SpaceToDepth Sqrt Sub Sum Tanh Tile Transpose");
  table.widen(14, "Add BatchNormalization CumSum Div Mul Sub");
  table.widen(15, "BatchNormalization Pow");
  table.widen(16, "GreaterOrEqual If LeakyRelu LessOrEqual Loop PRelu Scan ScatterElements ScatterND Where");
  table.widen(19, "Constant DequantizeLinear Equal Identity If Loop Reshape Scan Shape Size");
  table.widen(20, "ConstantOfShape IsInf IsNaN ReduceMax ReduceMin");
  table.widen(21,
              "Cast CastLike Constant ConstantOfShape Flatten Identity If Loop Pad QLinearMatMul "
              "Reshape Scan Shape Size Squeeze Transpose Unsqueeze");
  table.widen(22,
              "Acos Acosh Asin Asinh Atan Atanh Bernoulli Conv ConvTranspose Cos Cosh DeformConv Det Dropout Elu "
              "EyeLike GRU GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample HardSigmoid HardSwish "
              "InstanceNormalization LSTM LpNormalization LpPool MaxRoiPool MaxUnpool Mish Multinomial "
              "NegativeLogLikelihoodLoss RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike RoiAlign "
              "Round Selu Sin Sinh Softplus Softsign Tan ThresholdedRelu");
  table.widen(23,
              "Cast CastLike Constant ConstantOfShape Flatten Identity If Loop Pad QuantizeLinear Reshape Scan Shape "
              "Size Squeeze Transpose Unsqueeze");
  table.widen(24,
              "Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QuantizeLinear Reshape Scan "
              "Shape Size SplitToSequence Squeeze TopK Transpose Unsqueeze");
  table.widen(25,
              "Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QuantizeLinear "
              "Reshape Scan Shape Size Squeeze Transpose Unsqueeze");
  table.widen(27, "Range");
  table.widen(28,
              "Cast Celu Compress DepthToSpace DequantizeLinear Einsum OneHot Optional OptionalGetElement "
              "OptionalHasElement QuantizeLinear ReduceLogSum ReduceLogSumExp ReverseSequence Unique");
  table.widen(29, "GatherND");
}

}  // namespace nnferry::opset
