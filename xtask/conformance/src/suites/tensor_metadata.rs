//! Ascend's enum numbers, the behaviour of AICPU's two classes, and the algebra of shapes.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tensorbits::shape::{Format, TensorShape};
use tensorbits::tensor::{DataType, DlpackType, aicpu};

use crate::Recorder;

#[derive(Deserialize)]
struct Vectors {
    data_types: Vec<TypeCase>,
    unassigned_data_types: Vec<i32>,
    formats: Vec<(i32, String)>,
    format_fields: Vec<FieldCase>,
    invalid_formats: Vec<i32>,
    descriptors: Vec<DescriptorCase>,
    algebra: Vec<AlgebraCase>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct TypeCase {
    name: String,
    bits: Option<u32>,
    code: Option<i32>,
    aicpu: Option<String>,
    safetensors: Option<String>,
    dlpack: Option<(u8, u8)>,
    onnx: Option<i32>,
}

#[derive(Deserialize)]
struct FieldCase {
    code: i32,
    primary: String,
    sub_format: u16,
    c0: Option<u32>,
}

/// Setters called in order on a new descriptor, and what its getters must then return.
#[derive(Deserialize)]
struct DescriptorCase {
    name: String,
    calls: Vec<Call>,
    expect: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Call {
    Format(i32),
    UnknownRank(bool),
    DimSizes(Vec<i64>),
    TensorShape(String),
    DataType(i32),
    Data(Vec<u8>),
    DataSize(u64),
    Name(String),
}

/// Two shapes as text, and what they give; `null` stands for an error.
#[derive(Deserialize)]
struct AlgebraCase {
    left: String,
    right: String,
    merge: Option<String>,
    broadcast: Option<String>,
    concatenate: String,
    identical: bool,
}

pub(super) fn run(text: &str, _exhaustive: bool, recorder: &mut Recorder) -> Result<()> {
    let vectors: Vectors = serde_json::from_str(text)?;
    recorder.equal("data types with a case", vectors.data_types.len(), DataType::ALL.len());
    recorder.equal("formats with a case", vectors.formats.len(), Format::primaries().len());
    vectors.data_types.iter().try_for_each(|case| data_type(case, recorder))?;
    for code in vectors.unassigned_data_types {
        recorder.equal(format_args!("data type {code}"), DataType::from_aicpu_code(code), None);
    }
    for (code, name) in &vectors.formats {
        recorder.equal(name, name.parse().map(Format::code), Ok(*code));
        recorder.equal(code, Format::from_code(*code).map(Format::name), Ok(name.as_str()));
    }
    vectors.format_fields.iter().try_for_each(|case| format_fields(case, recorder))?;
    for code in vectors.invalid_formats {
        recorder.equal(format_args!("format {code:#x}"), Format::from_code(code).ok(), None);
    }
    vectors.descriptors.iter().try_for_each(|case| descriptor(case, recorder))?;
    vectors.algebra.iter().try_for_each(|case| algebra(case, recorder))
}

fn data_type(case: &TypeCase, recorder: &mut Recorder) -> Result<()> {
    let data_type: DataType = case.name.parse()?;
    let found = TypeCase {
        name: data_type.name().into(),
        bits: data_type.bits(),
        code: data_type.aicpu_code(),
        aicpu: data_type.aicpu_name().map(String::from),
        safetensors: data_type.safetensors_name().map(String::from),
        dlpack: data_type.dlpack_type().map(|dlpack| (dlpack.code, dlpack.bits)),
        onnx: data_type.onnx_code(),
    };
    recorder.equal(&case.name, &found, case);
    let lookups = [
        case.code.map(DataType::from_aicpu_code),
        case.aicpu.as_ref().map(|name| name.parse().ok()),
        case.safetensors.as_deref().map(DataType::from_safetensors_name),
        case.dlpack.map(|(code, bits)| DataType::from_dlpack_type(DlpackType { code, bits })),
        case.onnx.map(DataType::from_onnx_code),
    ];
    for found in lookups.into_iter().flatten() {
        recorder.equal(format_args!("looking up {}", case.name), found, Some(data_type));
    }
    Ok(())
}

fn format_fields(case: &FieldCase, recorder: &mut Recorder) -> Result<()> {
    let label = format!("format {:#x}", case.code);
    let primary: Format = case.primary.parse()?;
    let fields = Format::from_code(case.code).map(|f| (f.primary(), f.sub_format(), f.c0()));
    recorder.equal(&label, fields, Ok((primary, case.sub_format, case.c0)));
    let grouped = primary.with_sub_format(case.sub_format);
    let built = case.c0.map_or(Ok(grouped), |c0| grouped.with_c0(c0));
    recorder.equal(&label, built.map(Format::code), Ok(case.code));
    Ok(())
}

fn descriptor(case: &DescriptorCase, recorder: &mut Recorder) -> Result<()> {
    let mut desc = aicpu::Tensor::new();
    for call in &case.calls {
        match call {
            Call::Format(code) => desc.tensor_shape_mut().set_format(Format::from_code(*code)?),
            Call::UnknownRank(flag) => desc.tensor_shape_mut().set_unknown_rank(*flag),
            Call::DimSizes(dims) => desc.tensor_shape_mut().set_dim_sizes(dims),
            Call::TensorShape(text) => {
                let mut argument: TensorShape = text.parse()?;
                desc.set_tensor_shape(&argument);
                // The descriptor has a copy, so this must not show.
                argument.set_dim_sizes([99]);
            }
            Call::DataType(code) => desc.set_data_type(
                DataType::from_aicpu_code(*code).with_context(|| format!("no data type {code}"))?,
            ),
            Call::Data(bytes) => desc.set_data(bytes),
            Call::DataSize(size) => desc.set_data_size(*size),
            Call::Name(name) => desc.set_name(name),
        }
    }
    let shape = desc.tensor_shape();
    let found = json!({
        "format": shape.format().code(),
        "unknown_rank": shape.unknown_rank(),
        "dim_sizes": shape.dim_sizes(),
        "rank": shape.rank(),
        "dim_size_0_to_2": [shape.dim_size(0), shape.dim_size(1), shape.dim_size(2)],
        "num_elements": desc.num_elements(),
        "data_type": desc.data_type().aicpu_code(),
        "data": desc.data(),
        "data_size": desc.data_size(),
        "calc_data_size_by_shape": desc.calc_data_size_by_shape(),
        "name": desc.name(),
        "validate": desc.view().map_or_else(|error| json!(error.to_string()), |t| json!(t.bytes())),
    });
    ensure!(!case.expect.is_empty(), "case {:?} expects nothing", case.name);
    for (getter, expected) in &case.expect {
        let found = found.get(getter).with_context(|| format!("no getter {getter:?}"))?;
        recorder.equal(format_args!("{}: {getter}", case.name), found, expected);
    }
    Ok(())
}

fn algebra(case: &AlgebraCase, recorder: &mut Recorder) -> Result<()> {
    let (left, right): (TensorShape, TensorShape) = (case.left.parse()?, case.right.parse()?);
    let label = |operation| format!("{operation} of {left} and {right}");
    let text = |shape: Result<TensorShape, _>| shape.ok().map(|shape| shape.to_string());
    for (a, b) in [(&left, &right), (&right, &left)] {
        recorder.equal(label("merge"), &text(a.merge(b)), &case.merge);
        recorder.equal(label("compatibility"), a.is_compatible_with(b), case.merge.is_some());
        recorder.equal(label("broadcast"), &text(a.broadcast(b)), &case.broadcast);
        recorder.equal(label("identity"), a.is_identical_to(b), case.identical);
    }
    let joined = left.concatenate(&right).to_string();
    recorder.equal(label("concatenation"), &joined, &case.concatenate);
    Ok(())
}
