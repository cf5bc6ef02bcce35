"""Cells from the literature, by the names that `architecture=` and `Architecture.parse` accept."""

PUBLISHED = {
    # Liu, Simonyan and Yang 2019, second order.
    "darts_v2": """darts:
        normal 2=sep_conv_3x3(0)+sep_conv_3x3(1) 3=sep_conv_3x3(0)+sep_conv_3x3(1)
               4=sep_conv_3x3(1)+skip_connect(0) 5=skip_connect(0)+dil_conv_3x3(2);
        reduce 2=max_pool_3x3(0)+max_pool_3x3(1) 3=skip_connect(2)+max_pool_3x3(1)
               4=max_pool_3x3(0)+skip_connect(2) 5=skip_connect(2)+max_pool_3x3(1)""",
    # Xiao et al. 2022, Figures 6 and 7 of the supplement.
    "shapley_cifar10": """darts:
        normal 2=sep_conv_3x3(0)+sep_conv_3x3(1) 3=sep_conv_3x3(1)+dil_conv_3x3(0)
               4=dil_conv_3x3(2)+skip_connect(3) 5=sep_conv_3x3(1)+dil_conv_5x5(3);
        reduce 2=sep_conv_3x3(1)+max_pool_3x3(0) 3=dil_conv_5x5(2)+sep_conv_3x3(0)
               4=sep_conv_3x3(2)+max_pool_3x3(0) 5=dil_conv_3x3(3)+skip_connect(2)""",
    "shapley_imagenet": """darts:
        normal 2=sep_conv_3x3(1)+sep_conv_5x5(0) 3=dil_conv_5x5(2)+skip_connect(1)
               4=sep_conv_3x3(2)+sep_conv_5x5(0) 5=sep_conv_3x3(1)+skip_connect(2);
        reduce 2=sep_conv_3x3(1)+dil_conv_3x3(0) 3=avg_pool_3x3(2)+sep_conv_5x5(1)
               4=sep_conv_3x3(3)+skip_connect(1) 5=sep_conv_3x3(2)+sep_conv_3x3(4)""",
    # Liu et al. 2018.
    "pnasnet5": """pnas:
        cell 2=sep_conv_5x5(0)+max_pool_3x3(0) 3=sep_conv_7x7(1)+max_pool_3x3(1) 4=sep_conv_5x5(1)+sep_conv_3x3(1)
             5=sep_conv_3x3(4)+max_pool_3x3(1) 6=sep_conv_3x3(0)+identity(1)""",
}
