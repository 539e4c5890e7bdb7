"""The works that a methods text can cite, by the words with which it does so."""

REFERENCES = {
    "Aroudi et al.": "Aroudi A, Mirkovic B, De Vos M, Doclo S (n.d.). Influence of noisy reference "
    "signals on selective attention decoding. Undated short paper, University of Oldenburg and "
    "University of Oxford.",
    "Crosse et al.": "Crosse MJ, Di Liberto GM, Bednar A, Lalor EC (2016). The multivariate "
    "temporal response function (mTRF) toolbox: a MATLAB toolbox for relating neural signals to "
    "continuous stimuli. Frontiers in Human Neuroscience 10:604. doi:10.3389/fnhum.2016.00604",
    "de Taillez et al.": "de Taillez T, Denk F, Mirkovic B, Kollmeier B, Meyer BT (2019). "
    "Modeling nonlinear transfer functions from speech envelopes to encephalography with neural "
    "networks. International Journal of Psychological Studies 11(4):1. doi:10.5539/ijps.v11n4p1",
    "Geirnaert et al., 2020": "Geirnaert S, Francart T, Bertrand A (2020). An interpretable "
    "performance metric for auditory attention decoding algorithms in a context of neuro-steered "
    "gain control. IEEE Transactions on Neural Systems and Rehabilitation Engineering "
    "28(1):307-317.",
    "Gramfort et al.": "Gramfort A, Luessi M, Larson E, Engemann DA, Strohmeier D, Brodbeck C, "
    "Goj R, Jas M, Brooks T, Parkkonen L, Hämäläinen M (2013). MEG and EEG data analysis with "
    "MNE-Python. Frontiers in Neuroscience 7:267. doi:10.3389/fnins.2013.00267",
    "Haufe et al.": "Haufe S, Meinecke F, Görgen K, Dähne S, Haynes JD, Blankertz B, Bießmann F "
    "(2014). On the interpretation of weight vectors of linear models in multivariate "
    "neuroimaging. NeuroImage 87:96-110. doi:10.1016/j.neuroimage.2013.10.067",
    "Hemerik et al.": "Hemerik J, Goeman JJ, Finos L (2020). Robust testing in generalized linear "
    "models by sign flipping score contributions. Journal of the Royal Statistical Society "
    "Series B 82(3):841-864. doi:10.1111/rssb.12369",
    "Holm, 1979": "Holm S (1979). A simple sequentially rejective multiple test procedure. "
    "Scandinavian Journal of Statistics 6(2):65-70.",
    "Maris and Oostenveld": "Maris E, Oostenveld R (2007). Nonparametric statistical testing of "
    "EEG- and MEG-data. Journal of Neuroscience Methods 164(1):177-190. "
    "doi:10.1016/j.jneumeth.2007.03.024",
    "Nadeau and Bengio": "Nadeau C, Bengio Y (2003). Inference for the generalization error. "
    "Machine Learning 52(3):239-281. doi:10.1023/A:1024068626366",
    "Novak et al.": "Novak A, Simon L, Kadlec F, Lotton P (2010). Nonlinear system "
    "identification using exponential swept-sine signal. IEEE Transactions on "
    "Instrumentation and Measurement 59(8):2220-2229. doi:10.1109/TIM.2009.2031836",
    "O'Sullivan et al.": "O'Sullivan JA, Power AJ, Mesgarani N, Rajaram S, Foxe JJ, "
    "Shinn-Cunningham BG, Slaney M, Shamma SA, Lalor EC (2015). Attentional selection in a "
    "cocktail party environment can be decoded from single-trial EEG. Cerebral Cortex "
    "25(7):1697-1706. doi:10.1093/cercor/bht355",
    "Simes, 1986": "Simes RJ (1986). An improved Bonferroni procedure for multiple tests of "
    "significance. Biometrika 73(3):751-754. doi:10.1093/biomet/73.3.751",
}
