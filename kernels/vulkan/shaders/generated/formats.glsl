// Generated from kernels/gpu/src/interface and formats.rs, which explain each name. Do not edit.

const uint F32 = 0;
const uint F16 = 1;
const uint BF16 = 30;
const uint Q8_0 = 8;
const uint Q4_0 = 2;
const uint Q4_1 = 3;
const uint Q5_0 = 6;
const uint Q5_1 = 7;
const uint Q4_K = 12;
const uint Q5_K = 13;
const uint Q6_K = 14;
const uint Q2_K = 10;
const uint Q3_K = 11;
const uint IQ4_NL = 20;
const uint IQ4_XS = 23;
const uint MXFP4 = 39;
const uint IQ3_XXS = 18;
const uint IQ3_S = 21;
const uint IQ2_XXS = 16;
const uint IQ2_XS = 17;
const uint IQ2_S = 22;
const uint IQ1_S = 19;
const uint IQ1_M = 29;

const bool IS_FLOAT =
    DTYPE == F32 ||
    DTYPE == F16 ||
    DTYPE == BF16;

const bool HAS_OFFSET =
    DTYPE == Q4_0 ||
    DTYPE == Q4_1 ||
    DTYPE == Q5_0 ||
    DTYPE == Q5_1 ||
    DTYPE == Q4_K ||
    DTYPE == Q5_K ||
    DTYPE == Q2_K ||
    DTYPE == Q3_K ||
    DTYPE == IQ1_S ||
    DTYPE == IQ1_M;

const bool HAS_SIDES =
    DTYPE == Q6_K ||
    DTYPE == Q2_K ||
    DTYPE == Q3_K ||
    DTYPE == IQ2_XS ||
    DTYPE == IQ2_S ||
    DTYPE == IQ1_M;

const uint BLOCK_BYTES =
    DTYPE == F32 ? 4u :
    DTYPE == F16 ? 2u :
    DTYPE == BF16 ? 2u :
    DTYPE == Q8_0 ? 34u :
    DTYPE == Q4_0 ? 18u :
    DTYPE == Q4_1 ? 20u :
    DTYPE == Q5_0 ? 22u :
    DTYPE == Q5_1 ? 24u :
    DTYPE == Q4_K ? 144u :
    DTYPE == Q5_K ? 176u :
    DTYPE == Q6_K ? 210u :
    DTYPE == Q2_K ? 84u :
    DTYPE == Q3_K ? 110u :
    DTYPE == IQ4_NL ? 18u :
    DTYPE == IQ4_XS ? 136u :
    DTYPE == MXFP4 ? 17u :
    DTYPE == IQ3_XXS ? 98u :
    DTYPE == IQ3_S ? 110u :
    DTYPE == IQ2_XXS ? 66u :
    DTYPE == IQ2_XS ? 74u :
    DTYPE == IQ2_S ? 82u :
    DTYPE == IQ1_S ? 50u :
    DTYPE == IQ1_M ? 56u :
    0u;

const uint BLOCK_LEN =
    DTYPE == F32 ? 1u :
    DTYPE == F16 ? 1u :
    DTYPE == BF16 ? 1u :
    DTYPE == Q8_0 ? 32u :
    DTYPE == Q4_0 ? 32u :
    DTYPE == Q4_1 ? 32u :
    DTYPE == Q5_0 ? 32u :
    DTYPE == Q5_1 ? 32u :
    DTYPE == Q4_K ? 256u :
    DTYPE == Q5_K ? 256u :
    DTYPE == Q6_K ? 256u :
    DTYPE == Q2_K ? 256u :
    DTYPE == Q3_K ? 256u :
    DTYPE == IQ4_NL ? 32u :
    DTYPE == IQ4_XS ? 256u :
    DTYPE == MXFP4 ? 32u :
    DTYPE == IQ3_XXS ? 256u :
    DTYPE == IQ3_S ? 256u :
    DTYPE == IQ2_XXS ? 256u :
    DTYPE == IQ2_XS ? 256u :
    DTYPE == IQ2_S ? 256u :
    DTYPE == IQ1_S ? 256u :
    DTYPE == IQ1_M ? 256u :
    0u;

const uint CODEBOOK_OFFSET =
    DTYPE == MXFP4 ? 1024u :
    DTYPE == IQ3_XXS ? 16384u :
    DTYPE == IQ3_S ? 17408u :
    DTYPE == IQ2_XXS ? 2048u :
    DTYPE == IQ2_XS ? 4096u :
    DTYPE == IQ2_S ? 8192u :
    DTYPE == IQ1_S ? 19456u :
    DTYPE == IQ1_M ? 19456u :
    0u;

// Six bits a field, the first lowest: its length, plus 32 if a block's groups share it.
const uint FIELDS =
    DTYPE == Q8_0 ? 66562u :
    DTYPE == Q4_0 ? 1026u :
    DTYPE == Q4_1 ? 1028u :
    DTYPE == Q5_0 ? 65794u :
    DTYPE == Q5_1 ? 65796u :
    DTYPE == Q4_K ? 65640u :
    DTYPE == Q5_K ? 4210792u :
    DTYPE == Q6_K ? 8921616u :
    DTYPE == Q2_K ? 147970u :
    DTYPE == Q3_K ? 570835460u :
    DTYPE == IQ4_NL ? 1026u :
    DTYPE == IQ4_XS ? 1064u :
    DTYPE == MXFP4 ? 1025u :
    DTYPE == IQ3_XXS ? 16930u :
    DTYPE == IQ3_S ? 605032994u :
    DTYPE == IQ2_XXS ? 546u :
    DTYPE == IQ2_XS ? 4642u :
    DTYPE == IQ2_S ? 17056034u :
    DTYPE == IQ1_S ? 8482u :
    DTYPE == IQ1_M ? 163972u :
    0u;

#define EACH_DECODER(X) \
    X(Q8_0, decode_q8_0) \
    X(Q4_0, decode_q4_0) \
    X(Q4_1, decode_q4_1) \
    X(Q5_0, decode_q5_0) \
    X(Q5_1, decode_q5_1) \
    X(Q4_K, decode_q4_k) \
    X(Q5_K, decode_q5_k) \
    X(Q6_K, decode_q6_k) \
    X(Q2_K, decode_q2_k) \
    X(Q3_K, decode_q3_k) \
    X(IQ4_NL, decode_iq4_nl) \
    X(IQ4_XS, decode_iq4_xs) \
    X(MXFP4, decode_mxfp4) \
    X(IQ3_XXS, decode_iq3_xxs) \
    X(IQ3_S, decode_iq3_s) \
    X(IQ2_XXS, decode_iq2_xxs) \
    X(IQ2_XS, decode_iq2_xs) \
    X(IQ2_S, decode_iq2_s) \
    X(IQ1_S, decode_iq1_s) \
    X(IQ1_M, decode_iq1_m)
